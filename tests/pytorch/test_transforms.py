"""Whatever works on a stock model works on a converted one, and under enable."""

import contextlib
import copy
import io

import pytest
import torch
from torch import distributed, nn
from torch.autograd import forward_ad
from torch.autograd.functional import jacobian

import amd_backend.torch as abt
from tests.pytorch.spelt_out import Frozen, Llama
from tests.pytorch.support import Block, with_converted
from tests.support import require

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)


def every_kind():
    layers = nn.GroupNorm(2, 8), nn.SiLU(), nn.InstanceNorm2d(8, affine=True), Frozen(8)
    return nn.Sequential(Block(8, 8), *layers, nn.LayerNorm(6), Llama(6), nn.Softmax(-1)).eval()


def penalty(model, x):
    (dx,) = torch.autograd.grad(model(x.requires_grad_()).sin().sum(), x, create_graph=True)
    return torch.autograd.grad(dx.square().sum(), [x, model[0].bn1.weight, model[1].bias])


def dual(model, x):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.cos()))))


def per_sample_gradients(model, x):
    def loss(parameters, sample):
        return torch.func.functional_call(model, parameters, sample[None]).square().sum()

    return torch.vmap(torch.func.grad(loss), (None, 0))(dict(model.named_parameters()), x)


def scripted(model, x):
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(model), file)
    return torch.jit.load(io.BytesIO(file.getvalue()))(x)


def in_onnx(dynamo):
    def job(model, x):
        require("onnxscript")
        if dynamo:
            stored = torch.onnx.export(model, (x,), verbose=False).model_proto.SerializeToString()
        else:
            torch.onnx.export(model, (x,), file := io.BytesIO(), dynamo=False)
            stored = file.getvalue()
        session = require("onnxruntime").InferenceSession(stored)
        return session.run(None, {session.get_inputs()[0].name: x.cos().cpu().numpy()})

    return job


JOBS = {
    "second derivative": penalty,
    "forward mode": dual,
    "jvp": lambda m, x: torch.func.jvp(m, (x,), (x.cos(),)),
    "vmap": lambda m, x: torch.vmap(m)(x[:, None]),
    "per-sample gradients": per_sample_gradients,
    "batched gradients": lambda m, x: jacobian(lambda x: m(x)[0, 0, 0], x, vectorize=True),
    "functionalize": lambda m, x: torch.func.functionalize(m)(x),
    "inference mode": torch.inference_mode()(lambda m, x: m(x)),
    "script": scripted,
    "symbolic trace": lambda m, x: torch.fx.symbolic_trace(m)(x),
    "export": lambda m, x: torch.export.export(m, (x,)).module()(x.cos()),
    "compile": lambda m, x: torch.compile(m, fullgraph=True, backend="aot_eager")(x),
    "onnx by tracing": in_onnx(dynamo=False),
    "onnx by export": in_onnx(dynamo=True),
}
SLOW = ("export", "compile", "onnx by tracing", "onnx by export")


@pytest.mark.parametrize("way", ["converted", "fused", "enabled"])
@pytest.mark.parametrize(
    "job", [pytest.param(j, marks=[pytest.mark.slow] * (j in SLOW)) for j in JOBS]
)
def test_a_job_gives_the_stock_result(place, job, way):
    stock, ours = with_converted(every_kind().to(place), fuse=way == "fused")
    x = torch.randn(2, 8, 6, 6, device=place)
    with abt.enable(device=place) if way == "enabled" else contextlib.nullcontext():
        found = JOBS[job](copy.deepcopy(stock) if way == "enabled" else ours, x.clone())
    assert way != "enabled" or job == "onnx by export" or any(row.served for row in abt.report())
    torch.testing.assert_close(found, JOBS[job](stock, x.clone()), rtol=1e-3, atol=2e-4)


def test_a_symbolic_trace_keeps_our_modules(host):
    _, ours = with_converted(every_kind(), fuse=True)
    kinds = {type(module) for module in torch.fx.symbolic_trace(ours).modules()}
    assert {abt.BatchNorm2d, abt.GroupNorm, abt.InstanceNorm2d, abt.LayerNorm} <= kinds


def test_a_reverted_model_suits_tools_that_look_at_classes(host):
    from torch.nn.utils.fusion import fuse_conv_bn_eval

    stock, ours = with_converted(Block(8, 8).eval(), fuse=True)
    folded = torch.ao.quantization.fuse_modules(abt.revert(ours), [["conv1", "bn1"]])
    torch.testing.assert_close(
        folded.conv1.weight, fuse_conv_bn_eval(stock.conv1, stock.bn1).weight
    )


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_nested_tensors(place, layout):
    stock, ours = with_converted(nn.LayerNorm(6).to(place))
    rows = [torch.randn(n, 6, device=place) for n in (2, 3)]
    x = torch.nested.nested_tensor(rows, layout=layout)
    with torch.no_grad():
        ours(rows[0])
        torch.testing.assert_close(ours(x).unbind(), stock(x).unbind())
        with abt.enable(device=place):
            torch.testing.assert_close(stock(x).unbind(), [ours(row) for row in rows])


@pytest.fixture
def mesh(host, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", f"file://{tmp_path / 'store'}", world_size=1, rank=0)
    yield distributed.init_device_mesh("cpu", (1,))
    distributed.destroy_process_group()


@pytest.mark.slow
def test_distributed_tensors(mesh):
    from torch.distributed.tensor import Shard, distribute_module, distribute_tensor

    def gradients(model):
        y = distribute_module(model, mesh)(distribute_tensor(x, mesh, [Shard(0)]))
        y.sin().sum().backward()
        return y.full_tensor(), model[0].weight.grad.full_tensor()

    stock, ours = with_converted(nn.Sequential(nn.LayerNorm(6), Llama(6), nn.RMSNorm(6)))
    x = torch.randn(4, 6)
    with abt.enable(device="cpu"):
        enabled = gradients(copy.deepcopy(stock))
    assert {row.operator for row in abt.report() if row.served} >= {"native_layer_norm_backward"}
    torch.testing.assert_close([gradients(ours), enabled], [gradients(stock)] * 2)
