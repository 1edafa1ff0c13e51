"""Attention and recurrent layers."""

import math
from collections.abc import Callable
from functools import partial
from functools import reduce as fold_left

from gcompute.core import Expr, Result, View, call
from gcompute.core import expressions as ex
from gcompute.core.checks import integer
from gcompute.engine.registry import REALS, Context, operator
from gcompute.ir.lowering import attention, recurrent
from gcompute.ir.lowering.borders import pad
from gcompute.ir.lowering.convolution import matmul


def _split_heads(ctx: Context, index: int, count: str) -> View:
    """(batch, heads, sequence, size)"""
    x = ctx.view(index)
    if x.rank == 4:
        return x
    heads = integer(count, ctx.attr(count), 1)
    if x.rank != 3 or x.shape[2] % heads:
        raise ValueError(f"shape {x.shape} does not hold {heads} heads")
    return x.resplit(2, heads, x.shape[2] // heads).move(2, 1)


def _position_masks(ctx: Context, queries: int, keys: int) -> list[Expr]:
    """The masks that follow from lengths, windows and causality. Each broadcasts to (batch, 1, queries, keys)."""
    masks: list[Expr] = []
    first_query: Expr = 0  # its position among the keys
    if lengths := ctx.optional(6):
        masks.append(call("less", View.counter((keys,)), lengths.spread(0, 4)))
        first_query = call("sub", lengths.spread(0, 4), queries)
    if ctx.has_input(4):
        first_query = ctx.inputs[4].shape[2]
    distance = call("add", View.counter((queries, keys), (1, -1)), first_query)  # from the key to the query
    if (left := ctx.attr("left_window_size", -1)) >= 0:
        masks.append(call("less_equal", distance, left))
    if (right := 0 if ctx.attr("is_causal") else ctx.attr("right_window_size", -1)) >= 0:
        masks.append(call("less_equal", -right, distance))
    return masks


def _scores(ctx: Context, q: View, keys: int) -> list[Expr]:
    """The scores as expressions of Q @ K^T: scaled, then soft-capped, then masked."""
    scaled = call("mul", Result.FLOAT, float(ctx.attr("scale", max(q.shape[3], 1) ** -0.5)))
    cap = ctx.attr("softcap", 0.0)
    capped = masked = call("mul", call("tanh", call("div", scaled, cap)), cap) if cap > 0 else scaled
    tests = _position_masks(ctx, q.shape[2], keys)
    if mask := ctx.optional(3):
        missing = keys - mask.shape[-1] if mask.rank and (mask.shape[-1] > 1 or ctx.opset > 23) else 0
        if missing > 0:
            pads = (*[(0, 0)] * (mask.rank - 1), (0, missing))
            mask = pad(ctx.graph, mask, pads, "constant", 0 if ex.is_integer(mask) else -math.inf)
        if ctx.dtype(3).kind == "b":
            tests.append(mask)
        else:
            masked = call("add", capped, ex.as_float(mask))
    if tests:
        masked = call("where", fold_left(partial(call, "and"), tests), masked, -math.inf)
    return [scaled, capped, masked]


@operator(
    "Attention",
    "is_causal q_num_heads kv_num_heads scale softcap softmax_precision left_window_size right_window_size",
    types=(*REALS, "bool", "int32", "int64"),
    outputs=4,
    qk_matmul_output_mode=range(4),
)
def _attention(ctx: Context) -> list[View | None]:
    graph, q = ctx.graph, _split_heads(ctx, 0, "q_num_heads")
    k, v = (_split_heads(ctx, i, "kv_num_heads") for i in (1, 2))
    if ctx.has_input(4):
        k, v = graph.concat([ctx.view(4), k], 2, range(4)), graph.concat([ctx.view(5), v], 2, range(4))
    attention.check_shapes(q, k, v)
    (batch, heads, queries, _), keys = q.shape, k.shape[2]
    scores, qk_output = _scores(ctx, q, keys), None
    if ctx.has_output(3):
        result, qk_output = attention.decomposed(graph, *attention.in_groups(q, k, v, scores[2]), "masked")
        if (mode := ctx.attr("qk_matmul_output_mode", 0)) < 3:
            left, right, _, score = attention.in_groups(q, k, v, scores[mode])
            qk_output = graph.map(ex.with_result(score, matmul(graph, left, right.move(-1, -2))))
        qk_output = graph.reshape(qk_output, (batch, heads, queries, keys))
        result = graph.reshape(result, (batch, heads, queries, v.shape[3]))
    else:
        result = attention.grouped(graph, q, k, v, scores[2])
    if len(ctx.inputs[0].shape) == 3:
        result = graph.reshape(result.move(1, 2), (batch, queries, heads * v.shape[3]))
    return [result, k, v, qk_output]


# Each with the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Expr], tuple[float, ...]]] = {
    **{name: (partial(call, name), ()) for name in ("sigmoid", "tanh", "softplus")},
    "relu": (lambda x: call("max", x, 0.0), ()),
    "softsign": (lambda x: call("div", x, call("add", call("abs", x), 1.0)), ()),
    "leakyrelu": (partial(call, "leaky_relu"), (0.01,)),
    "elu": (partial(call, "elu"), (1.0,)),
    "thresholdedrelu": (lambda x, alpha: call("where", call("less", alpha, x), x, 0.0), (1.0,)),
    "hardsigmoid": (partial(call, "hardsigmoid"), (0.2, 0.5)),
    "affine": (lambda x, alpha, beta: call("add", call("mul", x, alpha), beta), (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: call("mul", call("tanh", call("mul", x, beta)), alpha), (1.0, 1.0)),
}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}  # for each direction
_DEFAULT_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}


def _activations(ctx: Context, directions: int) -> list[recurrent.Activation]:
    defaults, clip = _DEFAULT_ACTIVATIONS[ctx.node.op_type], ctx.attr("clip")
    alphas, betas = iter(ctx.attr("activation_alpha", ())), iter(ctx.attr("activation_beta", ()))
    chosen = []
    for name in map(str.lower, ctx.attr("activations", defaults * directions)):
        if name not in _ACTIVATIONS:
            raise ValueError(f"{name!r} is not an activation of a recurrent layer")
        chosen.append((name, list(map(next, (alphas, betas), _ACTIVATIONS[name][1]))))

    def activate(slot: int, x: Expr) -> Expr:
        x = call("clip", x, -clip, clip) if clip and slot < 2 else x  # an LSTM's cells are not clipped
        forward, backward = chosen[slot], chosen[slot + len(defaults) * (directions - 1)]
        results = [_ACTIVATIONS[name][0](x, *parameters) for name, parameters in (forward, backward)]
        return results[0] if forward == backward else call("where", View.counter((2, 1, 1)), *results[::-1])

    if len(chosen) < len(defaults) * directions:
        raise ValueError(f"it needs {len(defaults) * directions} activations; got {len(chosen)}")
    return [partial(activate, slot) for slot in range(len(defaults))]


def _recurrent(ctx: Context) -> list[View]:
    kind, batch_first = ctx.node.op_type, ctx.attr("layout")
    x, w, r = ctx.view(), ctx.view(1), ctx.view(2)
    x = x.move(0, 1) if batch_first else x
    backward = _BACKWARD[ctx.attr("direction", "forward")]
    hidden, width = r.shape[-1], _GATES[kind] * r.shape[-1]
    if x.rank != 3 or w.shape != (len(backward), width, x.shape[2]) or r.shape != (len(backward), width, hidden):
        raise ValueError(f"weights of shapes {w.shape} and {r.shape} do not fit an input of shape {x.shape}")
    state = []
    for start in map(ctx.optional, (5, 6) if kind == "LSTM" else (5,)):
        start = (start.move(0, 1) if batch_first else start) if start else View.full((), 0.0)
        state.append(start.broadcast((len(backward), x.shape[1], hidden)))
    if lengths := ctx.optional(4):
        too_long = call("less_unsigned", x.shape[0], lengths)
        ctx.graph.assert_zero(too_long, f"{ctx.node} was given a length outside its input")
    flags = bool(ctx.attr("linear_before_reset")), bool(ctx.attr("input_forget"))
    cell = recurrent.Cell(kind, w, r, ctx.optional(3), ctx.optional(7), _activations(ctx, len(backward)), *flags)
    outputs, *last = recurrent.run(ctx.graph, cell, x, state, backward, lengths)
    return [outputs.move(2, 0), *(view.move(0, 1) for view in last)] if batch_first else [outputs, *last]


_SHARED = "activations activation_alpha activation_beta clip hidden_size layout"
for _name, _own in (("RNN", ""), ("GRU", "linear_before_reset"), ("LSTM", "input_forget")):
    operator(_name, f"{_SHARED} {_own}", types=(*REALS, "int32"), outputs=3, direction=[*_BACKWARD])(_recurrent)
