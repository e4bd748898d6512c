"""PyTorch on the GPU: batched products, fused Adam, and steps as CUDA graphs."""

from functools import partial
from itertools import pairwise

import torch

from benchmarks.cases import RATE, chunk_sizes
from benchmarks.peers.pytorch import ACTIVATIONS, OUTPUTS, logits, population_losses, row_losses

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"


def allow_tf32(allowed):
    torch.set_float32_matmul_precision("high" if allowed else "highest")


def upload(*arrays):
    return [torch.from_numpy(array).to(DEVICE) for array in arrays]


def forward(case):
    net = case.network()
    layers = [upload(w, b) for w, b in zip(net.weights, net.biases, strict=True)]
    return [lambda: OUTPUTS[case.output](logits(case, layers, *upload(case.data[0]))).cpu()]


def forward_members(case):
    def run():
        (x, members), at = upload(case.own_rows, case.candidates), 0
        for k, (a, b) in enumerate(pairwise(case.sizes)):
            w, bias = members[:, at : at + a * b + b].split([a * b, b], dim=1)
            x = ACTIVATIONS[case.activation](x) if k else x
            x, at = torch.baddbmm(bias[:, None], x, w.view(-1, a, b)), at + a * b + b
        return OUTPUTS[case.output](x.flatten(0, 1)).cpu()

    return [run]


def search(case):
    (bound,) = upload(case.network().model.initial_scale())

    def run(size):
        (X, y), losses, winners = upload(*case.data), [], []
        for start in range(0, case.members, size):
            shape = min(size, case.members - start), len(bound)
            members = bound.new_empty(shape).uniform_(-1, 1).mul_(bound)
            loss, index = population_losses(case, members, X, y).min(0, keepdim=True)
            losses.append(loss)
            winners.append(members[index])  # an index on the device: the host need not wait
        loss, index = torch.cat(losses).min(0)
        return loss.item(), torch.cat(winners)[index].cpu()

    fitting = (values // (case.rows * max(case.sizes[1:])) for values in (2**23, 2**26, 2**29))
    return [partial(run, size) for size in chunk_sizes(case.members, *fitting)]


def graphed(step, rows):
    """`step` as one launch, for indices of the shape of `rows`. Capturing takes a few steps."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step(rows)
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        step(rows)

    def replay(given):
        rows.copy_(given)
        graph.replay()

    return replay


def training(case, starts):
    """Every tensor has a leading axis of members, and each member has its own order of rows."""
    count, (X, y) = len(starts), upload(*case.data)
    shapes = [shape for a, b in pairwise(case.sizes) for shape in ((count, a, b), (count, 1, b))]
    leaves = [X.new_zeros(shape).requires_grad_() for shape in shapes]
    optimizer = torch.optim.Adam(leaves, RATE, fused=True, capturable=ON_GPU)

    def step(rows):
        optimizer.zero_grad()
        z = X[rows]
        for k, (w, b) in enumerate(zip(leaves[::2], leaves[1::2], strict=True)):
            z = ACTIVATIONS[case.activation](z) if k else z
            z = torch.baddbmm(b, z, w) if count > 1 else torch.addmm(b[0], z[0], w[0])[None]
        losses = row_losses(case, z.flatten(0, 1), y[rows].flatten(0, 1))
        (losses.sum() / rows.shape[1]).backward()
        optimizer.step()

    steps = {}
    for size in {case.batch, case.rows % case.batch} - {0}:
        rows = torch.zeros(count, size, dtype=torch.int64, device=DEVICE)
        steps[size] = graphed(step, rows) if ON_GPU else step

    def run():
        with torch.no_grad():
            for tensor, array in zip((X, y), case.data, strict=True):
                tensor.copy_(torch.from_numpy(array))
            pieces = upload(starts)[0].split([leaf[0].numel() for leaf in leaves], dim=1)
            for leaf, piece in zip(leaves, pieces, strict=True):
                leaf.copy_(piece.reshape(leaf.shape))
                for value in optimizer.state[leaf].values():
                    value.zero_()
        for _ in range(case.epochs):
            for rows in torch.rand(count, case.rows, device=DEVICE).argsort().split(case.batch, 1):
                steps[rows.shape[1]](rows)
        return torch.cat([leaf.detach().flatten(1) for leaf in leaves], dim=1).cpu()[0]

    return [run]


def fit(case):
    return training(case, case.network().params[None])


def fit_many(case):
    return training(case, case.candidates)
