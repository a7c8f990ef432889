"""Reading benchdnn's batch files, and a sample of oneDNN's own lists."""

import re

import pytest

from amd_backend.checking.benchdnn import read_cases
from amd_backend.checking.problem import Problem
from amd_backend.checking.trial import plan
from amd_backend.cli import main
from tests.support import ROOT

LISTS = ROOT.parent / "shared" / "benchdnn"


@pytest.fixture
def read(tmp_path):
    def read(text, driver="reorder", **others):
        for name, content in {"batch": text, **others}.items():
            (tmp_path / name).write_bytes(content.encode())
        return list(read_cases(tmp_path / "batch", driver))

    return read


def lines(cases):
    return [case.line for case in cases]


def test_options_multiply_hold_and_reset(read):
    cases = read("--sdt=s8, --dtag=ba 2x3\n--dtag= 4x5 --reset 6x7")
    assert lines(cases) == [
        "reorder x=s8:2x3:ab out=f32:2x3:ba",
        "reorder x=f32:2x3:ab out=f32:2x3:ba",
        "reorder x=s8:4x5:ab out=f32:4x5:ab",
        "reorder x=f32:4x5:ab out=f32:4x5:ab",
        "reorder x=f32:6x7:ab out=f32:6x7:ab",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "--sdt=s8,u8 --dtag=ba 2x3",
        "\ufeff# a title\r\n\r\n--sdt=s8,u8\t--dtag=ba # a remark\r\n2x3\r\n",
        "--sdt=s8, \\\r\n      u8 \\\r\n --dtag=ba \\\r\n 2x3",
        '--sdt=s8,\\\n  u8 --dtag=b\\\na 2x3_n"name*2"',
        "--sdt=s8,u8\r--dtag=ba\r2x3\r",
        "--sdt=s8,u8 --dtag=ba --runtime-dim-mask=63 --match=x3 2x3 2x4",
    ],
)
def test_ways_to_write_one_batch(read, text):
    assert lines(read(text)) == [f"reorder x={t}:2x3:ab out=f32:2x3:ba" for t in ("s8", "u8")]


def test_nested_batches_share_the_options(read):
    cases = read("--sdt=u8 --batch=inner --batch=inner 9", inner="4 --ddt=s8")
    assert [line.split()[2] for line in lines(cases)] == ["out=f32:4:a", "out=s8:4:a", "out=s8:9:a"]


@pytest.mark.parametrize(
    ("driver", "text", "line"),
    [
        ("bnorm", "ic23", "batch_norm_forward x=f32:2x23:ab eps=0.0625 out=f32:2x23:ab"),
        (
            "bnorm",
            '--dir=BWD_D --flags=GCA --mb=3 --inplace=true --dt=f16 mb9_ic4_id2_eps1e-3_n"a:1*7"',
            "batch_norm_backward x={x} eps=0.001 scale=f32:4 mean=f32:4 variance=f32:4 "
            "residual={x} activation=relu dy={x} out=@dy params=False".format(
                x="f16:3x4x2x2x2:abcde"
            ),
        ),
        (
            "bnorm",
            "--dir=FWD_I --tag=axb --attr-post-ops=relu:-1 --inplace=true mb1ic4ih5iw6",
            "batch_norm_forward x=f32:1x4x5x6:acdb eps=0.0625 post_ops=relu(-1.0) out=@x "
            "training=False",
        ),
        (
            "bnorm",
            "--strides=8x1:4x1 ic3",
            "batch_norm_forward x=f32:2x3:8,1 eps=0.0625 out=f32:2x3:4,1",
        ),
        (
            "lnorm",
            "--flags=GHM --dt=u8:f32 --ss_dt=bf16 --stat_tag=axb --attr-scales=src:common:64 3x8",
            "rms_norm_forward x=u8:3x8:ab eps=0.0625 shift=bf16:8 variance=f32:3 src_scale=64.0 "
            "out=f32:3x8:ab",
        ),
        (
            "reorder",
            "--dtag=aBx4b --attr-scales=dst:per_dim_01+src:common:1e+2 --attr-zero-points=src:4 "
            "--attr-post-ops=sum:0.5+add:s8:per_oc+linear:2 2x3x5",
            "reorder x=f32:2x3x5:abc out=f32:2x3x5:aBc4b dst_scale=f32:2x3x1 src_scale=100.0 "
            "src_zero_point=s32:1x1x5 post_ops=sum(0.5)/add(s8:1x3x1)/linear(2.0,0.0)",
        ),
        (
            "reorder",
            "--strides=40x1: --attr-scales=src:per_tensor:f16:1x8 2x32",
            "reorder x=f32:2x32:40,1 out=f32:2x32:ab group=1,8, src_scale=f16:2x4",
        ),
        (
            "matmul",
            "--dt=u8:s4:f16 --wtag=acb --bia-dt=f32 --bia_mask=4 --attr-dropout=0.5:7:any:9 "
            "--attr-scales=src:common:2+wei:per_ocic:f16:32x1 --attr-zero-points=wei:per_oc:s8 "
            '--attr-post-ops=add:f32:per_oc 5x2x64:1x64x8n"name"',
            "matmul x=u8:5x2x64:abc weights=s4:1x64x8:acb out=f16:5x2x8:abc bias=f32:1x1x8 "
            "src_scale=2.0 weights_scale=f16:1x2x8 weights_zero_point=s8:1x1x8 group=1,32,1, "
            "post_ops=dropout(0.5,7,9)/add(f32:1x1x8)",
        ),
        (
            "conv",
            'g4ic20oc12_iw8ow4kw3pw1sw2_n"name"',
            "convolution_forward x=f32:2x20x8:abc weights=f32:12x5x3:abc bias=f32:12 stride=2, "
            "padding=(1,0), groups=4 out=f32:2x12x4:abc",
        ),
        (
            "conv",
            "--dir=FWD_I --dt=u8:s8:s8 --bia-dt=s32 --stag=axb --wtag=hwio --dtag=aBx8b --mb=3 "
            "--attr-scales=wei:per_oc+dst:common:2 --attr-zero-points=src:per_dim_1 "
            "--attr-post-ops=prelu:per_oc mb9ic4ih7iw6oc5kh3kw2dh1pw2",
            "convolution_forward x=u8:3x4x7x6:acdb weights=s8:5x4x3x2:cdba bias=s32:5 "
            "padding=(0,0),(2,2), dilation=2,1, weights_scale=f32:5x1x1x1 dst_scale=2.0 "
            "src_zero_point=s32:1x4x1x1 post_ops=prelu(f32:1x5x1x1) out=s8:3x5x3x9:aBcd8b "
            "training=False",
        ),
        (
            "conv",
            "--dir=BWD_D --dt=f32:bf16:bf16 --bia-dt=f32 --strides=30x10x1:: ic2iw5oc3kw2",
            "convolution_backward x=f32:2x2x5:30,10,1 weights=bf16:3x2x2:abc dy=bf16:2x3x4:abc "
            "out=f32:2x2x5:30,10,1 params=False",
        ),
        (
            "deconv",
            "--dir=BWD_WB --dt=f64 --wtag=abx ic2iw5oc3ow12kw3sw2pw0",
            "deconvolution_backward x=f64:2x2x5:abc weights=f64:2x3x3:bac bias=f64:3 stride=2, "
            "output_padding=1, dy=f64:2x3x12:abc out.dweights=f64:2x3x3:bac data=False",
        ),
    ],
)
def test_translation(read, driver, text, line):
    assert lines(read(text, driver)) == [line]


@pytest.mark.parametrize(
    ("driver", "text", "words"),
    [
        ("conv", "ic1oc1_iw9kw3sw2pw2", "padding=(2,2), out=f32:2x1x6:abc"),
        ("conv", "ic1oc1_iw8ow8kw4", "padding=(1,2),"),
        ("conv", "ic1oc1_iw9ow3kw2sw3pw1", "padding=(1,0), out=f32:2x1x3:abc"),
        ("conv", "ic1oc1_iw8ow4kw1sw2", "stride=2, out=f32:2x1x4:abc"),
        ("conv", "ic1oc1_iw2kw3sw2", "padding=(0,1), out=f32:2x1x1:abc"),
        ("deconv", "ic1oc1_iw4kw3sw2pw1dw1", "padding=(1,1), dilation=2, out=f32:2x1x9:abc"),
        ("deconv", "ic1oc1_iw4ow8kw3sw2", "padding=(0,1),"),
        ("deconv", "ic1oc1_iw4ow9kw3sw2pw1", "padding=(1,0), output_padding=1,"),
        ("conv", "--wtag=hwigo g2ic4oc6ih3kh3", "weights=f32:6x2x3x3:cdba"),
        ("conv", "--wtag=gOIw8i8o g2ic4oc32iw3kw3", "weights=f32:32x2x3:ABc8b8a"),
        ("conv", "--wtag=Goiw8g g9ic9oc9iw3kw3", "weights=f32:9x1x3:Abc8a"),
        ("conv", "--strides=:30x10x4x1: g2ic4oc6iw3kw3", "weights=f32:6x2x3:10,4,1"),
        ("deconv", "--wtag=acbx g2ic4oc6iw3kw3", "weights=f32:4x3x3:abc"),
        ("deconv", "--wtag=abx g1ic4oc6iw3kw3", "weights=f32:4x6x3:bac"),
        ("conv", "--attr-scales=wei:per_oc g2ic4oc6iw3kw3", "weights_scale=f32:6x1x1"),
        ("deconv", "--attr-scales=wei:per_oc ic4oc6iw3kw3", "weights_scale=f32:1x6x1"),
        ("deconv", "--attr-scales=wei:per_oc g1ic4oc6iw3kw3", "weights_scale=f32:1x6x1"),
        ("deconv", "--attr-scales=wei:per_oc g2ic4oc6iw3kw3", "weights_scale=f32:4x3x1"),
    ],
)
def test_convolutions_sizes_and_weights(read, host, driver, text, words):
    (case,) = read(text, driver)
    assert {*words.split()} <= {*case.line.split()}
    assert plan(problem := Problem.parse(case.line), host).ports.layouts["y"] == (
        problem.arguments["out"].layout
    )


@pytest.mark.parametrize(
    ("driver", "text", "plain"),
    [
        ("conv", "ic2oc3_ih7kh3sh2ph1dh1", "mb2_ic2ih7iw7_oc3oh3ow3_kh3kw3_sh2sw2_ph1pw1_dh1dw1"),
        ("deconv", "ic2oc3_id4kd2", "ic2oc3_id4ih4iw4_od5oh5ow5_kd2kh2kw2"),
        ("conv", "g1ic2oc3_sd1pd0dd0_ih4oh0kh2_sw1", "ic2oc3ih4kh2"),
        ("conv", "--alg=WINO,convolution_auto --bia-dt=f16 ic2oc3iw4kw2", "ic2oc3iw4kw2 " * 2),
        ("deconv", "--dir=FWD_D --bia-dt=f32 --attr-fpmath=tf32 ic2oc3iw4kw2", "ic2oc3iw4kw2"),
        ("bnorm", "--dir=BWD_W,BWD_WB,bwd_dw ic3", "--dir=BWD_DW ic3 ic3 ic3"),
        ("bnorm", "--dir=FWD_B --inplace=1 ic3n1st", "--inplace=true ic3"),
        ("bnorm", "--skip-impl=ref,jit --check-alg=alg_1 -v5 --mode=P --ctx-exe=2 ic3", "ic3"),
        ("bnorm", "--attr-dropout= --attr-rounding-mode=dst:environment ic3", "ic3"),
        (
            "lnorm",
            "--attr-post-ops=mul:f32:per_oc 2x3x4",
            "--attr-post-ops=mul:f32:4 2x3x4",
        ),
        ("reorder", "--dt=s8:f16,u8 5", "--sdt=s8 --ddt=f16 5 --sdt=u8 --ddt=u8 5"),
        ("reorder", "--stag=aby 2x3 2x3x4x5", "--stag=ba 2x3 --stag=abdc 2x3x4x5"),
        ("reorder", "--stag=ABx4a2b 8 --stag=xcab 2x3", "--stag=A4a 8 --stag=ab 2x3"),
        (
            "reorder",
            "--attr-scales=src0:HOST_SCALAR:2:f32 --attr-zero-points=src0:0:1 5",
            "--attr-scales=src:common:2 --attr-zero-points=src:common:1 5",
        ),
        (
            "reorder",
            "--attr-post-ops=ELTWISE_relu_use_dst_for_bwd:1:0:2+srelu:1+binary_add:s8 5",
            "--attr-post-ops=relu:1+linear:2+soft_relu:1+add:s8 5",
        ),
    ],
)
def test_other_spellings(read, driver, text, plain):
    cases = read(text, driver)
    assert cases == read(plain, driver)
    assert not any(case.skipped for case in cases)


@pytest.mark.parametrize(
    ("driver", "text", "reason"),
    [
        ("reorder", "--oflag=zp_comp:1 2x3", "int8 compensation"),
        ("reorder", "--ddt=f4_e2m1 2x3", "fp4"),
        ("reorder", "--dt=u2:f32 2x4", "int2"),
        ("reorder", "--attr-scales=src:per_dim_0:e8m0 2x3", "e8m0"),
        ("reorder", "--attr-scales=dst:mx:f32:1x32 2x64", "computes"),
        ("reorder", "--attr-scales=wei:common:2 2x3", "not src or dst"),
        ("reorder", "--attr-scales=src:3:f32:1x4+dst:per_dim_1 4x8", "the same groups"),
        ("reorder", "--ddt=s8 --attr-post-ops=sum:1:0:u8 2x3", "as another type"),
        ("reorder", "--attr-post-ops=relu+select:f32.common:common 2x3", "select post-op"),
        ("reorder", "--attr-post-ops=dw:k3s1p1 2x3", "dw post-op"),
        ("reorder", "--attr-rounding-mode=dst:stochastic:5 2x3", "stochastic"),
        ("matmul", "--encoding=csr+0.9:: 2x3:3x4", "sparse"),
        ("matmul", "--attr-scales=src:per_tensor:f16:1x32 2x64:64x4", "groups in the scales"),
        (
            "matmul",
            "--attr-scales=wei:3:f16:32x1 --attr-zero-points=wei:3:s8:16x1 2x64:64x4",
            "the same groups",
        ),
        ("lnorm", "--attr-precomputed-reductions=src:per_tensor:s32:1x2 2x4", "precomputed"),
        ("reorder", "--cross-engine=gpu2cpu 2x3", "between devices"),
        ("reorder", "--sdt=s4 --strides=8x1: 2x4", "without gaps"),
        ("reorder", "4294967296x4294967296", "too large"),
        ("reorder", "--stag=abc 2x3", "another number of axes"),
        ("lnorm", "--dir=BWD_D --dt=f32:s8 2x3", "integer type"),
        ("lnorm", "--inplace=true --dt=f32:bf16 2x3", "in place"),
        ("bnorm", "--dir=BWD_DW --attr-post-ops=relu ic3", "backward"),
        ("conv", "--dir=BWD_D --dt=u8:s8:u8 ic1oc1iw3kw1", "backward pass with integers"),
        ("deconv", "--dir=BWD_W --attr-post-ops=relu ic1oc1iw3kw1", "backward"),
        ("conv", "ic1oc1_iw8ow2kw1sw2", "too small or too large"),
        ("deconv", "ic1oc1_iw2ow5kw1sw2pw0", "too small or too large"),
        ("conv", "--wtag=oihw g1ic1oc1ih3kh1", "another number of axes"),
        ("conv", "--wtag=gOIw8i8o g2ic4oc6iw3kw3", "do not make one axis"),
        ("deconv", "--wtag=abx g2ic4oc6iw3kw3", "do not make one axis"),
        ("conv", "--attr-scales=src:per_dim_1:f32:2x1 ic4oc1iw3kw1", "groups in a convolution's"),
        ("conv", "--attr-post-ops=dw:k3s1p1 ic1oc1ih3kh1", "dw post-op"),
    ],
)
def test_skips_have_reasons(read, driver, text, reason):
    (case,) = read(text, driver)
    assert reason in case.skipped


@pytest.mark.parametrize(
    ("driver", "text", "message"),
    [
        ("reorder", "2x3\n\n--colour=red 2x3", "batch:3: unknown option --colour"),
        ("bnorm", "--sdt=f32 ic3", "batch:1: unknown option --sdt"),
        ("reorder", "--sdt f32 2x3", "batch:1: --sdt needs a value"),
        ("reorder", "\n--batch=batch", "batch:2: .*batch includes itself"),
        ("reorder", "--batch=inner", "inner:1: .*batch includes itself"),
        ("reorder", "--batch=absent", "batch:1: cannot read .*absent"),
        ("reorder", "--match=( 2x3", "batch:1: --match is no regular expression"),
        ("reorder", "--sdt=f33\n2x3", "batch:2: dtype is 'f33'.*in --sdt=f33 2x3"),
        ("reorder", "--stag=aab 2x3x4", "no format tag"),
        ("reorder", "2y3", "batch:1: '2y3' must be sizes"),
        ("reorder", "--attr-scales=scr:common:2 2x3", "must be like src:common:2"),
        ("reorder", "--attr-scales=src:per_row 2x3", "a policy is 'per_row'"),
        ("reorder", "--oflag=zp_comp:1 --dtag=abb 2x3x4", "no format tag"),
        ("reorder", "--sdt=f4_e2m1 --ddt=f33 2x3", "dtype is 'f33'"),
        ("reorder", "--dt=s8 --sdt=u8 2x3", "cannot go with"),
        ("reorder", "--strides=3x1: 2x3x4", "must be 3 strides"),
        ("reorder", "--attr-post-ops=cube 2x3", "'cube' is no post-op"),
        ("reorder", "--attr-post-ops=relu:1:0:2:3 2x3", "has 4 fields"),
        ("reorder", "--attr-scales=src:common:2:junk 2x3", "dtype is 'junk'"),
        ("reorder", "--cross-engine=cpu2tpu 2x3", "--cross-engine is 'cpu2tpu'"),
        ("lnorm", "--dt=f32:bf16:s8 2x3", "has 3 fields"),
        ("lnorm", "--flags=R 2x3", "--flags is 'R'"),
        ("lnorm", "--dir=UP 2x3", "--dir is 'UP'"),
        ("bnorm", "mb2ih3", "must be a problem such as"),
        ("matmul", "2x3", "must be a problem such as"),
        ("matmul", "--dt=s8:s8 2x3:3x4", "one type or three"),
        ("conv", "ic3oc4", "must be a problem such as"),
        ("conv", "ic3iw5kw3", "must be a problem such as"),
        ("conv", "ic3oc4iw5kw3zw1", "must be a problem such as"),
        ("conv", "ic3oc4ih5", "ih and kh must be given"),
        ("conv", "ic3oc4id5kd1iw5kw1", "ih and kh must be given"),
        ("conv", "ic3oc4iw5kw3sw0", "sw not be 0"),
        ("conv", "g2ic3oc4iw5kw3", "must divide both"),
        ("conv", "g0ic3oc4iw5kw3", "g is 0"),
        ("conv", "ic3oc4iw2kw5", "make ow -2"),
        ("conv", "--dir=BWD_DW ic3oc4iw5kw3", "--dir is 'BWD_DW'"),
        ("deconv", "--alg=auto ic3oc4iw5kw3", "--alg is 'auto'"),
    ],
)
def test_mistakes_name_their_place(read, driver, text, message):
    with pytest.raises(ValueError, match=message):
        read(text, driver, inner="--batch=./batch")


@pytest.mark.parametrize(
    ("driver", "least"),
    [("bnorm", 16), ("lnorm", 16), ("reorder", 16), ("matmul", 5), ("conv", 19), ("deconv", 20)],
)
@pytest.mark.parametrize("name", ["smoke", "ci"])
@pytest.mark.slow
def test_a_sample_of_onednns_lists(host, capsys, driver, least, name):
    batch = LISTS / driver / f"test_{driver}_{name}"
    if not batch.exists():
        pytest.skip("benchdnn's lists are not beside the checkout")
    arguments = ["--batch", str(batch), "--driver", driver, "--sample", "20", "--seed", "1"]
    assert main(["check", "--device", "host", "--jobs", "1", *arguments]) == 0
    passed, _, skipped = map(int, re.findall("[0-9]+", capsys.readouterr().out.splitlines()[-1]))
    assert passed + skipped == 20
    assert passed >= least
