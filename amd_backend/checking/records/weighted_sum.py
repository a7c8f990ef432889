"""The record of the weighted sum."""

from amd_backend import reference
from amd_backend.checking.dice import NUMERIC_NAMES, Dice, Shape
from amd_backend.checking.outcome import Expectations, Outcome
from amd_backend.checking.record import Record, on_every_variant
from amd_backend.primitives.weighted_sum import MAX_AT_ONCE, weighted_sum


def _expect_sum(call: Outcome) -> Expectations:
    arrays, weights = call["arrays"], call.get("weights")
    size = reference.weighted_sum([abs(a) for a in arrays], weights and [abs(w) for w in weights])
    return {"y": call.rounded(reference.weighted_sum(arrays, weights)["y"], size["y"])}


def _draw_sum(dice: Dice, shape: Shape) -> list[str]:
    count = dice.pick((1, 2, 2, 2, 3, 3, 5, MAX_AT_ONCE, MAX_AT_ONCE + 2))
    arrays = "/".join(dice.array(shape, dice.pick(NUMERIC_NAMES)) for _ in range(count))
    weights = "".join(f"{dice.pick((1, -1, 0.3, 2.5, 0))}," for _ in range(count))
    given = [f"weights={weights}"] * dice.chance(0.7)
    return [f"arrays={arrays}", *given, *dice.result(shape, post_ops=False)]


RECORDS = (
    Record(
        function=weighted_sum,
        expect=_expect_sum,
        draw_arguments=_draw_sum,
        plain_call=lambda x: weighted_sum([x, x], [1, 2]),
        tall_arguments=("arrays=f16:{n}x1000/f16:{n}x1000 weights=2,-1",),
        sample_arguments=[
            *on_every_variant(
                "arrays=f16:{0}/f16:{0}/f32:{0} weights=1,-2,0.01 out=@arrays[2]",
                "arrays=bf16:{} out=bf16:{}",
                "arrays=f32:{1}/s8:{0} weights=1,0.1",
                "arrays=f16:{1}/f16:{0}/f16:2x64x9x9:nChw16c",
                "arrays=f64:{0}/f32:{0} weights=2,3",
            ),
            "arrays=" + "/".join(["f16:5x40"] * 2 * MAX_AT_ONCE) + " out=@arrays[20]",
        ],
    ),
)
