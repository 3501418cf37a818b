"""Runs a library's operations beside their references, forward and backward, and prints a line of JSON for each."""

import json

import torch
import triton

launched = []
triton.knobs.runtime.launch_enter_hook.add(lambda about: launched.append(about.get()["name"]))


def take_launches():
    names, launched[:] = launched[:], []
    return names


def listed(outputs):
    return [one for one in outputs if one is not None] if isinstance(outputs, tuple) else [outputs]


def error(got, expected):
    """The worst error of any element, relative to its own size plus that of a typical element."""
    assert got.is_cuda and got.shape == expected.shape
    got, expected = got.detach().double(), expected.detach().double()
    return ((got - expected).abs() / (expected.abs() + expected.square().mean().sqrt())).max().item()


def compare(name, operation, reference, inputs):
    """Inputs that require a gradient get one. The reference is given the same values, in float64."""

    def copies(convert):
        values = [convert(x.detach()).clone().requires_grad_(x.requires_grad) for x in inputs]
        return values, [x for x in values if x.requires_grad]

    values, leaves = copies(lambda x: x)
    wide_values, wide_leaves = copies(lambda x: x.double() if x.is_floating_point() else x)
    expected = listed(reference(*wide_values))
    assert not take_launches(), "the reference must be plain PyTorch"
    # Some operations write over their inputs, which autograd forbids for leaves.
    outputs = listed(operation(*(x.clone() for x in values)))
    forward = take_launches()
    errors = [error(*pair) for pair in zip(outputs, expected, strict=True)]
    seeds = [torch.randn_like(output) for output in outputs]
    wanted = torch.autograd.grad(expected, wide_leaves, [seed.double() for seed in seeds])
    gradients = torch.autograd.grad(outputs, leaves, seeds)
    errors += [error(*pair) for pair in zip(gradients, wanted, strict=True)]
    print(json.dumps({"name": name, "errors": errors, "forward": forward, "backward": take_launches()}), flush=True)
