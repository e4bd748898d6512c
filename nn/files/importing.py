"""Reads the networks of other libraries. What is read gives the same outputs, or is refused."""

import copy
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from numbann.checks import arguments, arrays
from numbann.kernels.formulas import HEADS, LEAK
from numbann.kernels.model import Array, Model

OUTPUTS = {output for output, _ in HEADS}
SKLEARN_NAMES = {"logistic": "sigmoid"}

# These have the names of the classes in `torch.nn`.
TORCH_FUNCTIONS = {
    "ReLU": "relu",
    "LeakyReLU": "leaky_relu",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "SELU": "selu",
    "SiLU": "silu",
    "GELU": "gelu",
    "Softplus": "softplus",
    "Softmax": "softmax",
}
PASSED_OVER = "Identity", "Flatten", "Dropout", "Dropout1d", "Dropout2d", "AlphaDropout"
TORCH_LAYERS = "Sequential", "Linear", "BatchNorm1d", *TORCH_FUNCTIONS, *PASSED_OVER
# The values of a layer's attributes with which it computes what ours does, on rows x features.
TORCH_SETTINGS: dict[str, dict[str, tuple[Any, ...]]] = {
    "LeakyReLU": {"negative_slope": (LEAK,)},
    "GELU": {"approximate": ("none",)},
    "Softplus": {"beta": (1,), "threshold": (20,)},  # from 20 up, softplus(z) is z to 2e-9
    "Softmax": {"dim": (1, -1, None)},
    "Flatten": {"start_dim": (1, -1)},
}


class Imported(NamedTuple):
    model: Model
    params: Array
    feature_names: tuple[str, ...] | None = None


class Dense(NamedTuple):
    """`function(x @ W + b)`. A vector W stands for the diagonal matrix."""

    W: Array
    b: Array
    function: str = "identity"


def append(layers: list[Dense], new: Dense) -> None:
    """Add a layer. Where no function parts it from the last, and one is diagonal, they merge."""
    last = layers[-1] if layers and layers[-1].function == "identity" else None
    if last and new.W.ndim == 1:
        layers[-1] = Dense(last.W * new.W, last.b * new.W + new.b, new.function)
    elif last and last.W.ndim == 1:
        layers[-1] = Dense(last.W[:, None] * new.W, last.b @ new.W + new.b, new.function)
    else:
        layers.append(new)


def function_alone(name: str, width: int) -> Dense:
    return Dense(np.ones(width), np.zeros(width), name)


def assemble(layers: list[Dense], bias: bool, dtype: Any) -> tuple[Model, Array]:
    """A last function that is no output function gets a layer of identity weights after it."""
    if layers[-1].function not in OUTPUTS:
        layers = [*layers, function_alone("identity", len(layers[-1].b))]
    sizes = [len(layers[0].W), *(len(layer.b) for layer in layers)]
    *activations, output = (layer.function for layer in layers)
    model = arguments.architecture(sizes, activations, output, None, bias, dtype)
    parts = []
    for W, b, _ in layers:
        parts.append((np.diag(W) if W.ndim == 1 else W).ravel())
        if bias:
            parts.append(b)
    return model, arrays.finite(np.concatenate(parts), model.dtype, "a layer", (model.n_params,))


def read_sklearn(mlp: Any) -> Imported:
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.utils.validation import check_is_fitted

    if hasattr(type(mlp), "network_"):  # one of numbann's estimators
        network = mlp.network_
        return Imported(network.model, network.params, network.feature_names)
    if not isinstance(mlp, MLPClassifier | MLPRegressor):
        raise TypeError(
            f"mlp must be an MLPClassifier or an MLPRegressor, not {type(mlp).__name__}. "
            "Of a pipeline, give the last step; of a search, the best_estimator_."
        )
    check_is_fitted(mlp, "coefs_")
    names = [mlp.activation] * (len(mlp.coefs_) - 1) + [mlp.out_activation_]
    layers = [
        Dense(np.asarray(W), np.ravel(b), SKLEARN_NAMES.get(name, name))
        for W, b, name in zip(mlp.coefs_, mlp.intercepts_, names, strict=True)
    ]
    single = all(layer.W.dtype == np.float32 for layer in layers)
    columns = tuple(getattr(mlp, "feature_names_in_", ()))
    usable = columns and len(set(columns)) == len(columns)  # a repeated name matches no column
    model, params = assemble(layers, True, np.float32 if single else np.float64)
    return Imported(model, params, columns if usable else None)


class TorchLayer(NamedTuple):
    module: Any
    place: str  # such as "module[2][0]"
    kind: str = ""  # one of TORCH_LAYERS

    def refusal(self, reason: str) -> ValueError:
        return ValueError(f"cannot read {self.place}, a {type(self.module).__name__}: {reason}")

    def values(self, name: str, default: Any = None) -> Any:
        """One of the layer's tensors as a float64 array, or the default if it has none."""
        tensor = getattr(self.module, name)
        if tensor is None:
            return default
        if tensor.is_meta or not tensor.is_floating_point():
            raise self.refusal(f"its {name} holds no real numbers: {tensor.dtype}, {tensor.device}")
        values = tensor.detach().cpu().to_dense().double().numpy()
        if not np.isfinite(values).all():
            raise self.refusal(f"its {name} contains NaN or infinity")
        return values


def torch_kind(layer: TorchLayer, nn: Any) -> str:
    """The class of `torch.nn` that the layer computes exactly as."""
    module = layer.module
    if isinstance(module, nn.Module) and any(map(nn.parameter.is_lazy, module.parameters(False))):
        raise layer.refusal("it has no weights until the module has been run once")
    if isinstance(module, nn.LogSoftmax):
        raise layer.refusal("put a Softmax in its place, and take the logarithm of the outputs")
    kind = next((name for name in TORCH_LAYERS if isinstance(module, getattr(nn, name))), None)
    if kind is None:
        raise layer.refusal(f"the layers that can be read are {', '.join(TORCH_LAYERS)}")
    for method in ("forward", "__call__"):
        inherited = getattr(type(module), method) is getattr(getattr(nn, kind), method)
        if not inherited or method in vars(module):
            raise layer.refusal(f"it has its own {method}, in the place of that of {kind}")
    if module._forward_pre_hooks or module._forward_hooks:  # PyTorch has no public list of them
        raise layer.refusal(
            "it has a forward hook, which may change its result. Pruning and the older "
            "weight_norm add one too. Remove it first."
        )
    for name, allowed in TORCH_SETTINGS.get(kind, {}).items():
        if (value := getattr(module, name)) not in allowed:
            raise layer.refusal(f"it has {name}={value!r}, and numbann has only {allowed[0]!r}")
    return kind


def torch_layers(module: Any, place: str, nn: Any) -> Iterator[TorchLayer]:
    """The layers that compute something, in the order in which they run."""
    kind = torch_kind(TorchLayer(module, place), nn)
    if kind == "Sequential":
        for index, child in enumerate(module):  # `children()` would skip a second use of one
            yield from torch_layers(child, f"{place}[{index}]", nn)
    elif nn.utils.parametrize.is_parametrized(module):
        # In train mode, reading a weight under spectral_norm would change it.
        yield TorchLayer(copy.deepcopy(module).eval(), place, kind)
    elif kind not in PASSED_OVER:
        yield TorchLayer(module, place, kind)


def affine(layer: TorchLayer) -> Dense:
    """A Linear, or a BatchNorm1d as it acts in eval mode."""
    if layer.kind == "Linear":
        W = layer.values("weight").T
        return Dense(W, layer.values("bias", np.zeros(W.shape[1])))
    mean, variance = layer.values("running_mean"), layer.values("running_var")
    if mean is None or variance is None:
        raise layer.refusal(
            "it keeps no running statistics, so a row's result depends on its batch"
        )
    scale = layer.values("weight", 1.0) / np.sqrt(variance + layer.module.eps)
    return Dense(scale, layer.values("bias", 0.0) - mean * scale)


def refuse_global_hooks(registry: Any) -> None:
    """These run in every module. PyTorch has no public list of them."""
    if registry._global_forward_pre_hooks or registry._global_forward_hooks:
        raise ValueError(
            "cannot read module: PyTorch has a global forward hook, which may change its result. "
            "Call remove() on the handle from register_module_forward_hook or "
            "register_module_forward_pre_hook first."
        )


def read_torch(module: Any) -> Imported:
    torch = sys.modules.get("torch")  # whoever has a module has imported it
    if torch is None or not isinstance(module, torch.nn.Module):
        raise TypeError(f"module must be a torch.nn.Sequential, not {type(module).__name__}")
    refuse_global_hooks(torch.nn.modules.module)
    found = list(torch_layers(module, "module", torch.nn))
    weighted = [layer for layer in found if layer.kind not in TORCH_FUNCTIONS]
    if not any(layer.kind == "Linear" for layer in weighted):
        raise TorchLayer(module, "module").refusal("it has no Linear layer")

    layers: list[Dense] = []
    width = len(affine(weighted[0]).W)
    for layer in found:
        function = TORCH_FUNCTIONS.get(layer.kind)
        if function == "softmax" and (layer is not found[-1] or width == 1):
            raise layer.refusal("a softmax must come last, and have 2 or more outputs")
        new = affine(layer) if function is None else function_alone(function, width)
        if len(new.W) != width:
            raise layer.refusal(f"it takes {len(new.W)} features, and gets {width}")
        append(layers, new)
        width = len(new.b)
    bias = any(layer.kind != "Linear" or layer.module.bias is not None for layer in weighted)
    double = any(each.dtype == torch.float64 for each in module.parameters())
    return Imported(*assemble(layers, bias, np.float64 if double else np.float32))
