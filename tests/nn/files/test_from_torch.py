"""A PyTorch module is read exactly, or refused by the name of the layer."""

import copy
import re
import warnings

import numpy as np
import pytest

from numbann import Network
from tests.problems import DTYPES, assert_close

torch = pytest.importorskip("torch")
nn = torch.nn
L, Norm, Sequential = nn.Linear, nn.BatchNorm1d, nn.Sequential
X = np.random.default_rng(0).normal(size=(9, 3))


class Stack(Sequential):
    """Only builds its layers."""

    def __init__(self):
        super().__init__(L(3, 4), nn.ReLU(inplace=True), L(4, 2))


class Residual(Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Doubled(L):
    def __call__(self, x):
        return 2 * super().__call__(x)


def used_twice():
    square, relu = L(3, 3), nn.ReLU()
    return [square, relu, square, relu, L(3, 2)]


def run_once(*layers):
    Sequential(*layers)(torch.randn(5, 3))
    return layers


# The layers, and the sizes and the output function that they give.
READ = {
    "nested": (lambda: [Sequential(Stack(), nn.Tanh()), Sequential(), L(2, 5)], "3 4 2 5 identity"),
    "used twice": (used_twice, "3 3 3 2 identity"),
    "two Linears": (lambda: [L(3, 1), L(1, 4)], "3 1 4 identity"),
    "mixed bias": (lambda: [L(3, 4, False), nn.SiLU(), L(4, 2)], "3 4 2 identity"),
    "passed over": (
        lambda: [nn.Flatten(), L(3, 4), nn.Dropout(), nn.Identity(), nn.Tanh(), nn.AlphaDropout()],
        "3 4 tanh",
    ),
    "norm first": (lambda: [Norm(3), L(3, 2, False)], "3 2 identity"),
    "norm before": (lambda: [L(3, 4, False), Norm(4), nn.ReLU(), L(4, 2, False)], "3 4 2 identity"),
    "norm after": (lambda: [L(3, 4), nn.ReLU(), Norm(4, eps=0.1), L(4, 2)], "3 4 2 identity"),
    "norm last": (lambda: [L(3, 4), Norm(4)], "3 4 identity"),
    "norm last, after": (lambda: [L(3, 4), nn.Tanh(), Norm(4)], "3 4 4 identity"),
    "norm between": (lambda: [L(3, 4), nn.ReLU(), Norm(4), nn.Softmax(1)], "3 4 4 softmax"),
    "norms in a row": (lambda: [Norm(3), Norm(3), L(3, 4), Norm(4), Norm(4)], "3 4 identity"),
    "norm without affine": (lambda: [L(3, 4), Norm(4, affine=False)], "3 4 identity"),
    "activation first": (lambda: [nn.Tanh(), L(3, 2)], "3 3 2 identity"),
    "two activations": (lambda: [L(3, 4), nn.Tanh(), nn.ReLU(), L(4, 2)], "3 4 4 2 identity"),
    "softmax": (lambda: [L(3, 4), nn.Softmax(-1), nn.Identity()], "3 4 softmax"),
    "sigmoid": (lambda: [L(3, 1), nn.Sigmoid()], "3 1 sigmoid"),
    "final relu": (lambda: [L(3, 4), nn.ReLU()], "3 4 4 identity"),
    "final softplus": (lambda: [L(3, 4, False), nn.Softplus()], "3 4 4 identity"),
    "lazy, once run": (lambda: run_once(nn.LazyLinear(4), nn.LazyBatchNorm1d()), "3 4 identity"),
    "weight norm": (lambda: [nn.utils.parametrizations.weight_norm(L(3, 4))], "3 4 identity"),
    "spectral norm": (lambda: [nn.utils.parametrizations.spectral_norm(L(3, 4))], "3 4 identity"),
}


def trained(layers, dtype):
    """In train mode, with no weight or statistic at its first value."""
    torch.manual_seed(0)
    module = Sequential(*layers).to(getattr(torch, dtype))
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5 if name.endswith("running_var") else -1, 1)
    return module


def outputs(module, dtype):
    return module.eval()(torch.tensor(X.astype(dtype))).detach().numpy()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", READ)
def test_the_outputs_are_those_of_eval_mode(name, dtype, host_backend):
    layers, expected = READ[name]
    module = trained(layers(), dtype)
    before = copy.deepcopy(module.state_dict())
    net = Network.from_torch(module, host_backend)
    assert all(each.training for each in module.modules())
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert " ".join(map(str, [*net.sizes, net.output])) == expected
    assert (net.dtype, net.backend) == (dtype, host_backend)
    assert_close(net.forward(X), outputs(module, dtype), dtype)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("output", ["Identity", "Softmax", "Sigmoid", "Tanh"])
@pytest.mark.parametrize(
    "name", ["Identity", "ReLU", "LeakyReLU", "Sigmoid", "Tanh", "SELU", "SiLU", "GELU", "Softplus"]
)
def test_outputs_and_derivatives_are_autograds(name, output, dtype, bias, host_backend):
    last = nn.Softmax(-1) if output == "Softmax" else getattr(nn, output)()
    function = getattr(nn, name)()
    layers = [L(3, 7, bias), function, L(7, 5, bias), function, L(5, 2 + 2 * bias, bias), last]
    module = trained(layers, dtype)
    net = Network.from_torch(module, host_backend)
    assert net.bias == bias
    assert_close(net.forward(X), outputs(module, dtype), dtype)

    rows = torch.tensor(X.astype(dtype), requires_grad=True)
    jacobian = torch.autograd.functional.jacobian(lambda x: module(x).sum(0), rows)
    assert_close(net.jacobian(X), jacobian.transpose(0, 1).numpy(), dtype)
    d_outputs = torch.randn(len(X), net.sizes[-1], dtype=rows.dtype)
    module(rows).backward(d_outputs)
    gradient, d_inputs = net.backward(X, d_outputs.numpy())
    expected = torch.cat([each.grad.t().ravel() for each in module.parameters()])
    assert_close(gradient, expected.numpy(), dtype)
    assert_close(d_inputs, rows.grad.numpy(), dtype)


def test_a_bare_linear_is_copied():
    module = L(3, 2).double()
    net, expected = Network.from_torch(module), outputs(module, "float64")
    module.weight.data.zero_()
    assert_close(net.forward(X), expected, "float64")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_becomes_float32(dtype):
    module = trained(Stack(), dtype)
    net = Network.from_torch(module)
    assert net.dtype == "float32"
    assert_close(net.forward(X), outputs(module.float(), "float32"), "float32")


def changed(layer, change):
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        change(layer)
    return layer


REFUSED = {
    "layers that can be read": lambda: nn.LayerNorm(4),
    "Sequential, Linear": lambda: nn.ModuleList([L(4, 4)]),
    "ReLU, LeakyReLU": nn.ReLU6,
    "put a Softmax": lambda: nn.LogSoftmax(1),
    "must come last": lambda: nn.Softmax(1),
    "dim=0": lambda: nn.Softmax(0),
    "start_dim=0": lambda: nn.Flatten(0),
    "negative_slope=0.2": lambda: nn.LeakyReLU(0.2),
    "approximate='tanh'": lambda: nn.GELU("tanh"),
    "beta=2": lambda: nn.Softplus(2),
    "threshold=1": lambda: nn.Softplus(threshold=1),
    "no running statistics": lambda: Norm(4, track_running_stats=False),
    "takes 5 features, and gets 4": lambda: L(5, 4),
    "takes 1 features": lambda: Norm(1),
    "own forward": lambda: Residual(L(4, 4)),
    "own __call__": lambda: Doubled(4, 4),
    "its own forward": lambda: changed(nn.ReLU(), lambda m: setattr(m, "forward", torch.sin)),
    "forward hook": lambda: changed(Sequential(), lambda m: m.register_forward_hook(print)),
    "weight_norm": lambda: changed(L(4, 4), nn.utils.weight_norm),
    "run once": lambda: nn.LazyLinear(4),
    "meta": lambda: L(4, 4, device="meta"),
    "complex": lambda: L(4, 4, dtype=torch.complex64),
    "bias contains NaN": lambda: changed(L(4, 4), lambda m: m.bias.fill_(torch.nan)),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_refusal_names_the_layer_and_the_reason(reason):
    layer = REFUSED[reason]()
    module = Sequential(L(3, 4), Sequential(nn.ReLU(), nn.Dropout(), layer), L(4, 2))
    message = re.escape(f"module[1][2], a {type(layer).__name__}: ") + f".*{re.escape(reason)}"
    with pytest.raises(ValueError, match=message):
        Network.from_torch(module)


def test_what_is_no_network_is_refused():
    for module in (Sequential(), nn.ReLU(), Norm(3)):
        with pytest.raises(ValueError, match="no Linear layer"):
            Network.from_torch(module)
    with pytest.raises(ValueError, match=r"module\[1\], a Softmax.*2 or more"):
        Network.from_torch(Sequential(L(3, 1), nn.Softmax(1)))
    with pytest.raises(TypeError, match="not OrderedDict"):
        Network.from_torch(Stack().state_dict())


@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook"])
def test_a_global_hook_is_refused_until_it_is_removed(kind):
    register = getattr(nn.modules.module, f"register_module_{kind}")
    with register(print), pytest.raises(ValueError, match="global forward hook"):
        Network.from_torch(Stack())
    assert Network.from_torch(Stack()).sizes == (3, 4, 2)
