"""The inner loop of SGD's twins, in vector instructions.

Numba cannot prove that the arrays of this loop do not overlap, and so leaves it scalar. Written
out, it keeps a group of lanes in registers and passes over the weights once a step.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

GROUP = 16  # lanes; LLVM splits them into the vectors that the processor has
_VECTOR = ir.VectorType(ir.DoubleType(), GROUP)


@intrinsic
def push_and_score(_: Any, H: Any, u: Any, push: Any, keep: Any, X: Any, i: Any, then: Any) -> Any:
    """H[j, k] ← keep·H[j, k] − push[k]·X[i, j], and then u[k] ← ⟨X[then], H[:, k]⟩.

    The arrays are contiguous, and H has a whole number of groups of lanes.
    """
    signature = types.void(H, u, push, types.float64, X, types.intp, types.intp)
    if any(array.layout != "C" for array in (H, u, push, X)):
        return None

    def generate(context: Any, builder: Any, _: Any, given: Any) -> None:
        weights, scores, pushes, rows = (
            context.make_array(signature.args[k])(context, builder, given[k]) for k in (0, 1, 2, 4)
        )
        d, lanes = cgutils.unpack_tuple(builder, weights.shape)

        def group_at(array: Any, offset: Any) -> Any:
            return builder.bitcast(builder.gep(array.data, [offset]), _VECTOR.as_pointer())

        def spread(value: Any) -> Any:
            first = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), GROUP)(None))

        def feature(row: Any, j: Any) -> Any:
            return spread(
                builder.load(builder.gep(rows.data, [builder.add(builder.mul(row, d), j)]))
            )

        def sweep(shrinks: bool) -> None:
            total = cgutils.alloca_once(builder, _VECTOR)
            with cgutils.for_range_slice(builder, lanes.type(0), lanes, lanes.type(GROUP)) as (
                k,
                _,
            ):
                by = builder.load(group_at(pushes, k), align=8)
                builder.store(_VECTOR(None), total)
                with cgutils.for_range(builder, d) as loop:
                    place = group_at(weights, builder.add(builder.mul(loop.index, lanes), k))
                    h = builder.load(place, align=8)
                    h = builder.fmul(spread(given[3]), h) if shrinks else h
                    h = builder.fsub(h, builder.fmul(by, feature(given[5], loop.index)))
                    builder.store(h, place, align=8)
                    term = builder.fmul(feature(given[6], loop.index), h)
                    builder.store(builder.fadd(builder.load(total), term), total)
                builder.store(builder.load(total), group_at(scores, k), align=8)

        with builder.if_else(builder.fcmp_ordered("==", given[3], given[3].type(1))) as branches:
            for branch, shrinks in zip(branches, (False, True), strict=True):
                with branch:
                    sweep(shrinks)

    return signature, generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to load this entry of a contiguous array into the cache, without waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, given[0]).data
        address, word = (
            builder.bitcast(builder.gep(data, [given[1]]), cgutils.voidptr_t),
            ir.IntType(32),
        )
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, word(0), word(3), word(1)])  # to read, soon, as data

    return types.void(array, types.intp), generate
