"""Attention for a few new tokens on the CPU, where torch's spends most of its time outside the arithmetic.

Each lane of a vector is one query, so no sum runs across lanes. The softmax is kept up to date block by block, as in
FlashAttention.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

from llvmlite import ir

from seatrial_predictor.engines.embedded.codegen import F32, I32, I64, LANES, Code, Value, compile_entry

TILE = 8
"""The sums that are in registers at once. A head's size must be a multiple of this."""
ARGUMENTS = (
    *("queries", "query_stride", "outputs", "output_stride", "tokens", "positions", "candidate_ids"),
    *("length", "capacity", "cache", "window"),
)
"""`cache` is one layer's `[2, heads, capacity, size]`. Of its `length` used slots, the last `tokens` are new."""

_BLOCK = 32
_PREFETCH_BYTES = 4096
_MASKED = -1e30
_FLOATS = ir.VectorType(F32, LANES)
_INTS = ir.VectorType(I32, LANES)


@cache
def compiled(kv_heads: int, group: int, size: int) -> Callable[..., None]:
    """Compile attention that takes `ARGUMENTS`, for a model in which `group` query heads share each head of keys."""
    module = ir.Module()
    work = _Code(module, "work", [I64, I64, I64])
    work.attend(kv_heads, group, size)
    entry = _Code(module, "entry", [I64] * len(ARGUMENTS))
    vectors = entry.vectors(entry.function.args[ARGUMENTS.index("tokens")], group)
    entry.in_parallel(entry.times(vectors, kv_heads), work.function)
    return compile_entry(entry)


class _Code(Code):
    def vectors(self, tokens: Value, group: int) -> Value:
        """Return how many vectors the queries of one head of keys fill."""
        return self.udiv(self.add(self.times(tokens, group), I64(LANES - 1)), I64(LANES))

    def attend(self, kv_heads: int, group: int, size: int) -> None:
        """Emit the function that computes a range of all heads' vectors of queries."""
        first, last, shared = self.function.args
        self._given = given = self.fields(ARGUMENTS, shared)
        self._size = size
        self._queries, self._sums, self._scores, self._labels = (
            self.ptrtoint(self.alloca(_FLOATS, count), I64) for count in (size, size, _BLOCK, 2)
        )
        vectors = self.vectors(given["tokens"], group)

        def vector(number: Value) -> None:
            head = self.udiv(number, vectors)

            def each_lane(body: Callable[[Value, Value, Value], None]) -> None:
                """Give `body` each lane's offset, token and first column. Lanes past the last query repeat it."""

                def lane(index: Value) -> None:
                    query = self.add(self.times(self.urem(number, vectors), LANES), index)
                    query = self.least(query, self.sub(self.times(given["tokens"], group), I64(1)))
                    column = self.times(self.add(self.times(head, group), self.urem(query, I64(group))), size)
                    body(self.times(index, 4), self.udiv(query, I64(group)), column)

                self.loop(0, I64(LANES), 1, lane)

            each_lane(self._read_query)
            self.loop(0, I64(size), 1, lambda at: self.put(_FLOATS(None), self._sums, self.times(at, 4 * LANES)))
            keys = self.add(given["cache"], self.times(head, given["capacity"], 4 * size))
            values = self.add(keys, self.times(given["capacity"], 4 * size * kv_heads))
            start = [_FLOATS(_MASKED), _FLOATS(None)]
            _, total = self.loop(
                0, given["length"], _BLOCK, lambda *state: self._add_block(keys, values, *state), start
            )
            self.put(self.fdiv(_FLOATS(1), total), self._scores)
            each_lane(self._write_output)

        self.loop(first, last, 1, vector)
        self.ret_void()

    def _read_query(self, lane: Value, token: Value, column: Value) -> None:
        given = self._given
        slot = self.add(self.sub(given["length"], given["tokens"]), token)
        for row, name in enumerate(("positions", "candidate_ids")):
            self.put(self.get(I32, given[name], self.times(slot, 4)), self._labels, lane, 4 * LANES * row)
        source = self.add(self.mul(token, given["query_stride"]), column)

        def copy(at: Value) -> None:
            value = self.get(F32, given["queries"], self.times(self.add(source, at), 4))
            self.put(self.fmul(value, F32(self._size**-0.5)), self._queries, self.times(at, 4 * LANES), lane)

        self.loop(0, I64(self._size), 1, copy)

    def _write_output(self, lane: Value, token: Value, column: Value) -> None:
        target = self.add(self.mul(token, self._given["output_stride"]), column)
        inverse = self.get(F32, self._scores, lane)

        def copy(at: Value) -> None:
            value = self.get(F32, self._sums, self.times(at, 4 * LANES), lane)
            self.put(self.fmul(value, inverse), self._given["outputs"], self.times(self.add(target, at), 4))

        self.loop(0, I64(self._size), 1, copy)

    def _add_block(self, keys: Value, values: Value, start: Value, peak: Value, total: Value) -> list[Value]:
        """Emit code that adds a block of slots to the sums, and return the highest score and the weights' total."""
        count = self.least(I64(_BLOCK), self.sub(self._given["length"], start))
        self.loop(0, count, TILE, lambda at: self._score(keys, values, start, at))

        def mask(at: Value, highest: Value) -> list[Value]:
            score = self.get(_FLOATS, self._scores, self.times(at, 4 * LANES))
            score = self.select(self._is_visible(self.add(start, at)), score, _FLOATS(_MASKED))
            self.put(score, self._scores, self.times(at, 4 * LANES))
            return [self.select(self.fcmp_ordered(">", score, highest), score, highest)]

        (highest,) = self.loop(0, count, 1, mask, [peak])
        fade = self._exp(self.fsub(peak, highest))

        def weigh(at: Value, running: Value) -> list[Value]:
            weight = self._exp(self.fsub(self.get(_FLOATS, self._scores, self.times(at, 4 * LANES)), highest))
            self.put(weight, self._scores, self.times(at, 4 * LANES))
            return [self.fadd(running, weight)]

        (total,) = self.loop(0, count, 1, weigh, [self.fmul(total, fade)])

        def columns(column: Value) -> None:
            places = [(self._sums, self.times(column, 4 * LANES), 4 * LANES * each) for each in range(TILE)]

            def slot(at: Value, *sums: Value) -> list[Value]:
                row = self.add(values, self.times(self.add(self.times(self.add(start, at), self._size), column), 4))
                weights = self.get(_FLOATS, self._scores, self.times(at, 4 * LANES))
                return self._add_products(sums, weights, [(row, 4 * each) for each in range(TILE)])

            sums = self.loop(0, count, 1, slot, [self.fmul(self.get(_FLOATS, *place), fade) for place in places])
            for each, place in zip(sums, places, strict=True):
                self.put(each, *place)

        self.loop(0, I64(self._size), TILE, columns)
        return [highest, total]

    def _score(self, keys: Value, values: Value, start: Value, at: Value) -> None:
        """Emit the products of the queries and `TILE` keys. Slots past the last repeat it."""
        first, last = self.add(start, at), self.sub(self._given["length"], I64(1))
        offsets = [self.times(self.least(self.add(first, I64(each)), last), 4 * self._size) for each in range(TILE)]
        rows = [self.add(keys, offset) for offset in offsets]

        def column(index: Value, *sums: Value) -> list[Value]:
            for base, ahead in ((keys, _PREFETCH_BYTES), (values, 0)):
                self.prefetch(self.add(base, offsets[0]), self.times(index, 4 * TILE), ahead)
            for step in range(2):
                queries = self.get(_FLOATS, self._queries, self.times(index, 4 * LANES), 4 * LANES * step)
                sums = (*self._add_products(sums, queries, [(row, self.times(index, 4), 4 * step) for row in rows]),)
            return list(sums)

        for each, score in enumerate(self.loop(0, I64(self._size), 2, column, [_FLOATS(None)] * TILE)):
            self.put(score, self._scores, self.times(at, 4 * LANES), 4 * LANES * each)

    def _add_products(self, sums: Sequence[Value], vector: Value, addresses: Sequence[Sequence[Value]]) -> list[Value]:
        factors = (self.spread(self.get(F32, *address)) for address in addresses)
        return [self.intrinsic("fmuladd", factor, vector, each) for factor, each in zip(factors, sums, strict=True)]

    def _is_visible(self, slot: Value) -> Value:
        """Return which queries may attend to a slot: it is within their window, and the prompt's or their own."""
        position, owner = (
            self.spread(self.get(I32, self._given[name], self.times(slot, 4)))
            for name in ("positions", "candidate_ids")
        )
        positions, owners = (self.get(_INTS, self._labels, 4 * LANES * row) for row in range(2))
        is_near = self.icmp_unsigned(
            "<", self.sub(positions, position), self.spread(self.trunc(self._given["window"], I32))
        )
        return self.and_(
            is_near, self.or_(self.icmp_signed("<", owner, _INTS(0)), self.icmp_signed("==", owner, owners))
        )

    def _exp(self, power: Value) -> Value:
        """Return e to a power that is not positive. It stops at e to the -60, since subnormal numbers are slow."""
        power = self.select(self.fcmp_ordered("<", power, _FLOATS(-60)), _FLOATS(-60), power)
        twos = self.intrinsic("rint", self.fmul(power, _FLOATS(1 / math.log(2))))
        rest = self.intrinsic("fmuladd", twos, _FLOATS(-math.log(2)), power)
        series = _FLOATS(1 / math.factorial(6))
        for order in reversed(range(6)):
            series = self.intrinsic("fmuladd", series, rest, _FLOATS(1 / math.factorial(order)))
        exponent = self.shl(self.add(self.fptosi(twos, _INTS), _INTS(127)), _INTS(23))
        return self.fmul(series, self.bitcast(exponent, _FLOATS))
