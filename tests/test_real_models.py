"""Two pretrained models: whole, and each norm layer on its real inputs, parameters and gradients.

With no network, set RESNET_50_FOLDER to a folder that has microsoft/resnet-50's config.json and
model.safetensors.
"""

import copy
import os
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import amd_backend as ab
from tests.support import ROOT, get, missing, put, require, run_python

pytestmark = pytest.mark.slow

RESNET_50 = os.environ.get("RESNET_50_FOLDER") or "microsoft/resnet-50"
RESNET_EXAMPLE = ROOT / "examples" / "09_resnet50.py"
TEXT = (
    "A normalization layer reads each value once and writes it once, so its speed is that of the "
    "memory. The arithmetic is simple, and the hard part is to keep every digit that matters."
)


def pretrained(loader, name):
    try:
        return getattr(require("transformers"), loader).from_pretrained(name)
    except OSError as error:
        return missing(f"{name} from Hugging Face ({str(error).splitlines()[0]})")


def generated_images():
    rows, columns = np.mgrid[:160, :160] / 160
    waves = [
        [np.sin(9 * (k + 1) * rows + c) * np.cos(23 * columns**2 + k) for c in range(3)]
        for k in range(2)
    ]
    return require("torch").tensor(np.array(waves, np.float32))


def record_layers(model, kind, loss):
    """Each layer of a kind as it was beforehand, with its input and the gradient at its output."""
    layers = []

    def record(module, inputs, output):
        entry = {"module": before[module], "x": inputs[0].detach().clone()}
        layers.append(entry)
        output.register_hook(lambda dy: entry.update(dy=dy.contiguous().clone()))
        return output.clone()  # so that what follows cannot change it in place

    before = {
        module: copy.deepcopy(module) for module in model.modules() if isinstance(module, kind)
    }
    for module in before:
        module.register_forward_hook(record)
    loss(model).backward()
    return layers


@pytest.fixture(scope="module")
def resnet_layers():
    torch = require("torch")
    images = generated_images()
    model = pretrained("AutoModelForImageClassification", RESNET_50).train()
    return record_layers(
        model, torch.nn.BatchNorm2d, lambda m: m(images, labels=torch.tensor([1, 7])).loss
    )


@pytest.fixture(scope="module")
def gpt_layers():
    torch = require("torch")
    tokens = pretrained("AutoTokenizer", "distilbert/distilgpt2")(
        TEXT, return_tensors="pt"
    ).input_ids
    model = pretrained("AutoModelForCausalLM", "distilbert/distilgpt2").eval()
    return record_layers(model, torch.nn.LayerNorm, lambda m: m(tokens, labels=tokens).loss)


def pytorch_results(layer, training):
    """In float64, so that PyTorch's own rounding does not count against us."""
    module = copy.deepcopy(layer["module"]).double().train(training)
    x = layer["x"].double().requires_grad_()
    y = module(x)
    y.backward(layer["dy"].double())
    results = {"y": y, "dx": x.grad, "dscale": module.weight.grad, "dshift": module.bias.grad}
    return {
        name: t.detach().numpy() for name, t in (results | dict(module.named_buffers())).items()
    }


def assert_agree(device, layer, wanted, **ours):
    for name, array in ours.items():
        size = abs(wanted[name]).max()
        if name == "dshift":  # the next batch norm can make it cancel to nothing
            size = max(size, float(layer["dy"].abs().max()))
        np.testing.assert_allclose(get(device, array), wanted[name], 0, 2e-5 * size, err_msg=name)


def on_device(device, layer):
    tensors = layer["x"], layer["dy"], *layer["module"].state_dict().values()
    return [put(device, tensor.numpy()) for tensor in tensors]


@pytest.mark.parametrize(("training", "tag"), [(True, "nchw"), (True, "nhwc"), (False, "nchw")])
def test_resnet_50(device, resnet_layers, training, tag):
    assert len(resnet_layers) == 53
    for layer in resnet_layers:
        x, dy, scale, shift, mean, variance, _ = on_device(device, layer)
        names = ("running_mean", "running_variance") if training else ("mean", "variance")
        statistics = dict(zip(names, (mean, variance), strict=True))
        y, saved = ab.batch_norm_forward(
            ab.reorder(x, tag), scale, shift, eps=layer["module"].eps, **statistics
        )
        grads = ab.batch_norm_backward(ab.reorder(dy, tag), saved)
        wanted = pytorch_results(layer, training)
        assert_agree(device, layer, wanted, y=y, running_mean=mean, running_var=variance)
        assert_agree(device, layer, wanted, dx=grads.dx, dscale=grads.dscale, dshift=grads.dshift)


def test_distilgpt2(device, gpt_layers):
    assert len(gpt_layers) == 13
    for layer in gpt_layers:
        x, dy, scale, shift = on_device(device, layer)
        y, saved = ab.layer_norm_forward(x, scale, shift, eps=layer["module"].eps)
        grads = ab.layer_norm_backward(dy, saved)
        wanted = pytorch_results(layer, training=True)
        assert_agree(
            device, layer, wanted, y=y, dx=grads.dx, dscale=grads.dscale, dshift=grads.dshift
        )


@pytest.mark.parametrize("fuse", [False, True])
def test_converted_resnet_50_gives_the_stock_logits(host, fuse):
    torch, abt = require("torch"), require("amd_backend.torch")
    model = pretrained("AutoModelForImageClassification", RESNET_50).eval()
    with torch.no_grad():
        wanted = model(generated_images()[:1]).logits
        found = abt.convert(model, fuse=fuse)(generated_images()[:1]).logits
    assert sum(isinstance(module, abt.BatchNorm2d) for module in model.modules()) == 53
    assert sum("add + relu" in fusion for fusion in abt.fusions(model)) == 16 * fuse
    assert len(abt.fusions(model)) == 49 * fuse
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)


def test_converted_distilgpt2_gives_the_stock_logits(host):
    torch, abt = require("torch"), require("amd_backend.torch")
    tokens = pretrained("AutoTokenizer", "distilbert/distilgpt2")(TEXT, return_tensors="pt")
    model = pretrained("AutoModelForCausalLM", "distilbert/distilgpt2").eval()
    with torch.no_grad():
        wanted, found = model(**tokens).logits, abt.convert(model)(**tokens).logits
    assert sum(isinstance(module, abt.LayerNorm) for module in model.modules()) == 13
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("library", ["torchvision.models", "timm.models"])
def test_other_libraries_resnet_50_is_fused(host, library):
    torch, abt = require("torch"), require("amd_backend.torch")
    stock = require(library).resnet50().double()
    ours, x = abt.convert(copy.deepcopy(stock), fuse=True), generated_images()[..., ::3, ::3]
    for training in (True, False):
        with torch.no_grad():
            found, wanted = (model.train(training)(x.double()) for model in (ours, stock))
        torch.testing.assert_close(found, wanted)
        assert len(abt.fusions(ours)) == 49
        assert sum("add + relu" in fusion for fusion in abt.fusions(ours)) == 16


@pytest.fixture(scope="module")
def stock_resnet():
    """In float64, so that PyTorch's own rounding does not count against us."""
    model = pretrained("AutoModelForImageClassification", RESNET_50)
    return model.double().eval().requires_grad_(False)


def test_the_resnet_example_gives_the_stock_logits(device, stock_resnet):
    example = runpy.run_path(str(RESNET_EXAMPLE))
    parameters = {
        name: put(device, tensor.numpy(), np.float32)
        for name, tensor in stock_resnet.state_dict().items()
    }
    images = generated_images()[..., ::4, ::3]
    x = ab.reorder(put(device, images.contiguous().numpy()), "nhwc")
    found = example["resnet50"](example["fold_batch_norms"](parameters), x)
    wanted = stock_resnet(images.double()).logits.numpy()
    np.testing.assert_allclose(get(device, found), wanted, rtol=1e-4, atol=1e-4)


def test_the_resnet_example_prints_the_stock_classes(stock_resnet, tmp_path):
    # The example crops this image to 56 pixels, so at that size it resamples nothing.
    pixels = (127.5 + 127 * generated_images()[0, :, :128:2, ::2]).byte()
    require("PIL.Image").fromarray(pixels.permute(1, 2, 0).numpy()).save(tmp_path / "waves.png")
    folder = ["--model", RESNET_50] if Path(RESNET_50).is_dir() else []
    output = run_python(RESNET_EXAMPLE, tmp_path / "waves.png", "--size", 56, *folder)
    percentages, labels = zip(*re.findall(r"^ *([\d.]+)%  (.+)$", output, re.M), strict=True)

    x = pixels[None, :, 4:60, 12:68].double() / 255
    mean, deviation = x.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    top = stock_resnet((x - mean) / deviation).logits[0].softmax(0).topk(5)
    assert list(labels) == [stock_resnet.config.id2label[index] for index in top.indices.tolist()]
    np.testing.assert_allclose(np.array(percentages, float), 100 * top.values.numpy(), 0, 0.01)
