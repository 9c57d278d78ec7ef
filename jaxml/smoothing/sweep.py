"""A differentiable sum over windows whose widths are known only at run time.

Each block of queries has a window [lo, hi) of the data, and walks it in tiles of one width. A
loop of unknown length has no reverse-mode derivative in JAX, so the walk is a primitive whose
tangent, transpose and batched forms are walks too, with another term.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxml.arrays import Array

Term = Callable[..., Sequence[Array]]


class Walk(NamedTuple):
    """An array is either per block (along its first axis) or per point (along its last)."""

    term: Term
    input_per_point: tuple[bool, ...]
    output_per_point: tuple[bool, ...] | None  # None: all per block
    tile: int  # points per step
    group: int  # blocks per step


def sweep(
    term: Callable[[Array, Any, Any], Sequence[Array]],
    window: tuple[Array, Array],
    blocks: Any,
    points: Any,
    tile: int,
    group: int,
    merge: Callable[..., Sequence[Array]] | None = None,
) -> Sequence[Array]:
    """For each block, the sum of `term(inside, block, points)` over the tiles of its window.

    `blocks` and `points` are pytrees. `inside` marks the tile's points that belong to the window;
    the others must add nothing. With `merge(totals, terms)` in place of the sum, there is no
    reverse-mode derivative.
    """
    per_block, per_point = jax.tree.leaves(blocks), jax.tree.leaves(points)
    structure = jax.tree.structure((blocks, points))

    def flat_term(inside: Array, *leaves: Array) -> Sequence[Array]:
        return term(inside, *jax.tree.unflatten(structure, leaves))

    kinds = (False,) * len(per_block) + (True,) * len(per_point)
    walk = Walk(flat_term, kinds, None, min(tile, per_point[0].shape[-1]), group)
    run = partial(_run, merge=merge) if merge else _sweep.bind
    if group == 1 or len(window[0]) <= group:
        return run(*window, *per_block, *per_point, walk=walk)
    # A group takes as long as its widest window, so put like with like.
    order = jnp.argsort((window[0] - window[1]) // walk.tile)
    back = jnp.zeros_like(order).at[order].set(jnp.arange(len(order), dtype=order.dtype))
    totals = run(*(array[order] for array in (*window, *per_block)), *per_point, walk=walk)
    return [total[back] for total in totals]


def _piece(array: Array, per_point: bool, tile: int) -> jax.ShapeDtypeStruct:
    shape = (*array.shape[:-1], tile) if per_point else array.shape[1:]
    return jax.ShapeDtypeStruct(shape, array.dtype)


def _outputs(lo: Array, hi: Array, *arrays: Array, walk: Walk) -> list[Any]:
    pieces = [_piece(*pair, walk.tile) for pair in zip(arrays, walk.input_per_point, strict=True)]
    terms = jax.eval_shape(walk.term, jax.ShapeDtypeStruct((walk.tile,), bool), *pieces)
    points = arrays[walk.input_per_point.index(True)].shape[-1]
    return [
        jax.core.ShapedArray((*t.shape[:-1], points) if kind else (*lo.shape, *t.shape), t.dtype)
        for t, kind in zip(terms, _output_kinds(walk, terms), strict=True)
    ]


def _output_kinds(walk: Walk, outputs: Sequence[Any]) -> tuple[bool, ...]:
    return walk.output_per_point or (False,) * len(outputs)


def _run(lo: Array, hi: Array, *arrays: Array, walk: Walk, merge: Any = None) -> list[Array]:
    outputs = [jnp.zeros(out.shape, out.dtype) for out in _outputs(lo, hi, *arrays, walk=walk)]
    kinds, tile = _output_kinds(walk, outputs), walk.tile
    blocks, points = len(lo), arrays[walk.input_per_point.index(True)].shape[-1]
    group = min(walk.group, blocks)

    def one_tile(begin: Array, end: Array, *inputs: Array) -> tuple[Array, Sequence[Array]]:
        start = jnp.minimum(begin, points - tile)
        index = start + jnp.arange(tile, dtype=start.dtype)
        pieces = [
            lax.dynamic_slice_in_dim(array, start, tile, -1) if per_point else array
            for array, per_point in zip(inputs, walk.input_per_point, strict=True)
        ]
        return index, walk.term((index >= begin) & (index < end), *pieces)

    def one_group(number: Array, outputs: list[Array]) -> list[Array]:
        first = jnp.minimum(number * group, blocks - group)

        def part(array: Array, per_point: bool = False) -> Array:
            return array if per_point else lax.dynamic_slice_in_dim(array, first, group)

        # The last group overlaps the one before; its repeated blocks get empty windows.
        ends = jnp.where(first + jnp.arange(group) >= number * group, part(hi), 0)
        inputs = list(map(part, arrays, walk.input_per_point))
        axes = (0, 0, *(None if per_point else 0 for per_point in walk.input_per_point))

        def step(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
            begins, totals = state
            index, terms = jax.vmap(one_tile, axes)(begins, ends, *inputs)
            if merge:
                return begins + tile, list(merge(totals, terms))
            return begins + tile, [
                total.at[..., index].add(jnp.moveaxis(term, 0, -2)) if kind else total + term
                for total, term, kind in zip(totals, terms, kinds, strict=True)
            ]

        start = part(lo), list(map(part, outputs, kinds))
        _, totals = lax.while_loop(lambda state: jnp.any(state[0] < ends), step, start)
        return [
            total if kind else lax.dynamic_update_slice_in_dim(output, total, first, 0)
            for output, total, kind in zip(outputs, totals, kinds, strict=True)
        ]

    return lax.fori_loop(0, -(-blocks // group), one_group, outputs)


def _replaced(values: Sequence[Any], places: Sequence[int], new: Sequence[Any]) -> list[Any]:
    changes = dict(zip(places, new, strict=True))
    return [changes.get(place, value) for place, value in enumerate(values)]


def _jvp(primals: Sequence[Array], tangents: Sequence[Array], *, walk: Walk) -> tuple[Any, Any]:
    count = len(walk.input_per_point)
    moving = [i for i, tangent in enumerate(tangents[2:]) if type(tangent) is not ad.Zero]

    def term(inside: Array, *pieces: Array) -> Sequence[Array]:
        def of_moving(*new: Array) -> Sequence[Array]:
            return walk.term(inside, *_replaced(pieces[:count], moving, new))

        return jax.jvp(of_moving, tuple(pieces[i] for i in moving), pieces[count:])[1]

    kinds = walk.input_per_point + tuple(walk.input_per_point[i] for i in moving)
    tangent_walk = walk._replace(term=term, input_per_point=kinds)
    return (
        _sweep.bind(*primals, walk=walk),
        _sweep.bind(*primals, *(tangents[2 + i] for i in moving), walk=tangent_walk),
    )


def _transpose(cotangents: Sequence[Array], lo: Array, hi: Array, *arrays: Any, walk: Walk) -> Any:
    kinds = walk.input_per_point
    linear = [i for i, array in enumerate(arrays) if ad.is_undefined_primal(array)]
    known = [i for i in range(len(arrays)) if i not in linear]
    shapes = [_piece(arrays[i].aval, kinds[i], walk.tile) for i in linear]

    def term(inside: Array, *pieces: Array) -> Sequence[Array]:
        inputs = _replaced([None] * len(kinds), known, pieces[: len(known)])
        _, pull_back = jax.vjp(
            lambda *new: list(walk.term(inside, *_replaced(inputs, linear, new))),
            *(jnp.zeros(shape.shape, shape.dtype) for shape in shapes),
        )
        return pull_back(list(pieces[len(known) :]))

    transposed = walk._replace(
        term=term,
        input_per_point=tuple(kinds[i] for i in known) + _output_kinds(walk, cotangents),
        output_per_point=tuple(kinds[i] for i in linear),
    )
    inputs = [arrays[i] for i in known] + [ad.instantiate_zeros(ct) for ct in cotangents]
    results = _sweep.bind(lo, hi, *inputs, walk=transposed)
    return [None, None, *_replaced([None] * len(arrays), linear, results)]


def _batch(arguments: Sequence[Array], axes: Sequence[int | None], *, walk: Walk) -> Any:
    batched = [i for i, axis in enumerate(axes) if axis is not None]
    if batched[0] < 2:  # every member has windows of its own
        results = lax.map(
            lambda member: _sweep.bind(*_replaced(arguments, batched, member), walk=walk),
            [jnp.moveaxis(arguments[i], axes[i], 0) for i in batched],  # type: ignore[arg-type]
        )
        return results, [0] * len(results)
    arrays = [
        array if axis is None else jnp.moveaxis(array, axis, 0 if per_point else 1)
        for array, axis, per_point in zip(
            arguments[2:], axes[2:], walk.input_per_point, strict=True
        )
    ]
    term = jax.vmap(walk.term, (None, *(None if axis is None else 0 for axis in axes[2:])))
    results = _sweep.bind(*arguments[:2], *arrays, walk=walk._replace(term=term))
    return results, [0 if per_point else 1 for per_point in _output_kinds(walk, results)]


_sweep = Primitive("jaxml_sweep")
_sweep.multiple_results = True
_sweep.def_impl(_run)
_sweep.def_abstract_eval(_outputs)
mlir.register_lowering(_sweep, mlir.lower_fun(_run, multiple_results=True))
ad.primitive_jvps[_sweep] = _jvp
ad.primitive_transposes[_sweep] = _transpose
batching.primitive_batchers[_sweep] = _batch
