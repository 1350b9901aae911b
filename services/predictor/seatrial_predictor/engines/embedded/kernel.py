"""Multiplies by packed weights without expanding them. LLVM compiles the loops for this processor on first use.

Weights are 32-bit words, as the artifact packs them, in panels of `[words of a row, PANEL rows]`. So a vector holds one
word of each of several outputs, and no sum runs across lanes. For integer weights each input row is rounded to 16 bits,
which multiply twice as fast as floats and lose less than bfloat16 does. Integers are signed here, so that two shifts
unpack one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

from llvmlite import ir

from seatrial_predictor.engines.embedded.codegen import (
    F32,
    FEATURES,
    I8,
    I16,
    I32,
    I64,
    LANES,
    WIDE,
    Code,
    Value,
    compile_entry,
)
from seatrial_predictor.engines.embedded.weights import Format

_PAIR_PRODUCTS = "avx512.pmaddw.d.512" if WIDE else "avx2.pmadd.wd" if FEATURES.get("avx2") else None
_PREFETCH_BYTES = 2048

PANEL = 2 * LANES
MAX_TILE = 8 if WIDE else 4
"""The most input rows whose sums fit in the registers at once."""
STRIDE = 16
"""Widths are padded to a multiple of this."""
_WEIGHT = ("words", "scales", "zeros", "panels", "length", "span")
"""`length` and `span` are the words of a row and of a group."""
ARGUMENTS = ("inputs", "rounded", "outputs", "rows", *_WEIGHT, "chosen", "count")
"""`rounded` is scratch as large as the inputs. `chosen` holds the numbers of the `count` panels to multiply by."""
EXPANSION_ARGUMENTS = ("outputs", *_WEIGHT, "first", "count")

_INTS = ir.VectorType(I32, LANES)
_FLOATS = ir.VectorType(F32, LANES)
_PAIRS = ir.VectorType(I16, 2 * LANES)


@dataclass(frozen=True)
class Layout(Format):
    """A weight's format, and how its groups' scales and zero points are held."""

    has_zeros: bool = False
    short_scales: bool = False
    """Whether the scales are bfloat16 rather than float32."""


@cache
def compiled(form: Layout, tile: int) -> Callable[..., None]:
    """Compile a matrix product that takes `ARGUMENTS`. The outputs must have a multiple of `tile` rows."""
    module = ir.Module()
    panels = _Code(module, "panels", [I64, I64, I64])
    panels.multiply(form, tile)
    entry = _Code(module, "entry", [I64] * len(ARGUMENTS))
    entry.entry_point(form, panels.function)
    return compile_entry(entry)


@cache
def compiled_expansion(form: Layout) -> Callable[..., None]:
    """Compile a function that takes `EXPANSION_ARGUMENTS`, and writes some panels as bfloat16 `[inputs, outputs]`."""
    module = ir.Module()
    words = _Code(module, "words", [I64, I64, I64])
    words.expand(form)
    entry = _Code(module, "entry", [I64] * len(EXPANSION_ARGUMENTS))
    entry.in_parallel(entry.function.args[EXPANSION_ARGUMENTS.index("length")], words.function)
    return compile_entry(entry)


class _Code(Code):
    def entry_point(self, form: Layout, work: Value) -> None:
        """Emit the entry point, which rounds the inputs for integer weights and divides the panels among threads."""
        arguments = dict(zip(ARGUMENTS, self.function.args, strict=True))
        if form.integer:
            self.loop(0, arguments["rows"], 1, lambda row: self._round_row(form, arguments, row))
        self.in_parallel(arguments["count"], work)

    def multiply(self, form: Layout, tile: int) -> None:
        """Emit the function that multiplies every input row by a range of the chosen panels."""
        first, last, shared = self.function.args
        arguments = self.fields(ARGUMENTS, shared)

        def each_tile(number: Value) -> None:
            panel = self.get(I64, arguments["chosen"], self.times(number, 8))
            self.loop(0, arguments["rows"], tile, lambda row: self._tile(form, tile, arguments, panel, row))

        self.loop(first, last, 1, each_tile)
        self.ret_void()

    def expand(self, form: Layout) -> None:
        """Emit the function that dequantizes a range of each row's words."""
        first, last, shared = self.function.args
        arguments = self.fields(EXPANSION_ARGUMENTS, shared)
        length, span, count = (arguments[name] for name in ("length", "span", "count"))

        def word(index: Value) -> None:
            groups, group = self.udiv(length, span), self.udiv(index, span)

            def vector(number: Value) -> None:
                panel = self.add(arguments["first"], self.lshr(number, I64(1)))
                lane = self.times(self.and_(number, I64(1)), LANES)
                at = self.add(self.times(self.add(self.mul(panel, groups), group), PANEL), lane)
                place = self.add(self.times(self.add(self.mul(panel, length), index), PANEL), lane)
                packed = self.get(_INTS, arguments["words"], self.times(place, 4))
                scales = self._scales(form, arguments["scales"], at)
                zeros = self.sext(self.get(ir.VectorType(I8, LANES), arguments["zeros"], at), _INTS)
                for field in range(form.per_word):
                    if form.integer:
                        top = self.shl(packed, _INTS(32 - form.bits * (field + 1)))
                        values = self.sitofp(self.sub(self.ashr(top, _INTS(32 - form.bits)), zeros), _FLOATS)
                    else:
                        values = self._floats(form, packed, field)
                    nearest = self.add(self.bitcast(self.fmul(values, scales), _INTS), _INTS(0x8000))
                    halves = self.trunc(self.lshr(nearest, _INTS(16)), ir.VectorType(I16, LANES))
                    row = self.times(self.add(self.times(index, form.per_word), I64(field)), count, 2 * PANEL)
                    self.put(halves, arguments["outputs"], row, self.times(number, 2 * LANES))

            self.loop(0, self.times(count, 2), 1, vector)

        self.loop(first, last, 1, word)
        self.ret_void()

    def _round_row(self, form: Layout, arguments: dict[str, Value], row: Value) -> None:
        """Emit code that rounds an input row to 16 bits.

        It stores the row's scale, and then its values in the order in which a word's halves pair them.
        """
        width = self.times(arguments["length"], form.per_word)
        vector = ir.VectorType(F32, STRIDE)
        source, target = (self.add(arguments[name], self.times(row, width, 4)) for name in ("inputs", "rounded"))

        def highest(at: Value, peaks: Value) -> list[Value]:
            sizes = self.intrinsic("fabs", self.get(vector, source, self.times(at, 4)))
            return [self.select(self.fcmp_ordered(">", sizes, peaks), sizes, peaks)]

        (peaks,) = self.loop(0, width, STRIDE, highest, [vector(1e-30)])
        peak = self.invoke_named(f"llvm.vector.reduce.fmax.v{STRIDE}f32", F32, peaks)
        self.put(self.fdiv(peak, F32(32767)), target)
        inverse = self.spread(self.fdiv(F32(32767), peak), STRIDE)
        size = form.per_word
        order = [at - at % size + at % size // 2 + at % 2 * size // 2 for at in range(STRIDE)]

        def convert(at: Value) -> None:
            steps = self.intrinsic("rint", self.fmul(self.get(vector, source, self.times(at, 4)), inverse))
            self.put(self.pick(self.fptosi(steps, ir.VectorType(I16, STRIDE)), order), target, self.times(at, 2), 4)

        self.loop(0, width, STRIDE, convert)

    def _tile(self, form: Layout, tile: int, arguments: dict[str, Value], panel: Value, row: Value) -> None:
        """Emit the product of `tile` input rows and one panel. Rows past the last repeat it."""
        length = arguments["length"]
        span = arguments["span"]
        last = self.sub(arguments["rows"], I64(1))
        rows = [self.add(row, I64(offset)) for offset in range(tile)]
        base = arguments["rounded" if form.integer else "inputs"]
        row_bytes = self.times(length, 4 * form.per_word)
        clamped = [self.least(each, last) for each in rows]
        inputs = [self.add(base, self.mul(each, row_bytes)) for each in clamped]
        words = self.add(arguments["words"], self.times(panel, length, 4 * PANEL))
        groups = self.udiv(length, span)
        cells = list(product(range(tile), range(2)))

        def group(number: Value, *totals: Value) -> list[Value]:
            at = self.times(self.add(self.mul(panel, groups), number), PANEL)
            start = self.mul(number, span)
            zeros = [self._zeros(arguments["zeros"], at, half * LANES) for half in range(2) if form.has_zeros]

            def word(index: Value, *sums: Value) -> Sequence[Value]:
                packed = [self.get(_INTS, words, self.times(index, 4 * PANEL), 4 * LANES * half) for half in range(2)]
                for line in range(0, 4 * PANEL, 64):
                    self.prefetch(words, self.times(index, 4 * PANEL), _PREFETCH_BYTES + line)
                return self._word(form, packed, zeros, inputs, index, list(sums))

            empty = (_INTS if form.integer else _FLOATS)(None)
            sums = self.loop(start, self.add(start, span), 1, word, [empty] * len(cells))
            scales = [self._scales(form, arguments["scales"], self.add(at, I64(half * LANES))) for half in range(2)]
            return [
                self.intrinsic("fmuladd", self.sitofp(each, _FLOATS) if form.integer else each, scales[half], total)
                for (_, half), each, total in zip(cells, sums, totals, strict=True)
            ]

        totals = self.loop(0, groups, 1, group, [_FLOATS(None)] * len(cells))
        for (offset, half), total in zip(cells, totals, strict=True):
            if form.integer:
                total = self.fmul(total, self.spread(self.get(F32, inputs[offset])))
            cell = self.add(self.mul(rows[offset], arguments["panels"]), panel)
            self.put(total, arguments["outputs"], self.times(cell, 4 * PANEL), 4 * LANES * half)

    def _word(
        self,
        form: Layout,
        packed: list[Value],
        zeros: list[Value],
        inputs: list[Value],
        index: Value,
        sums: list[Value],
    ) -> list[Value]:
        """Emit code that adds the products of one packed word of each output to the running sums."""
        fields = form.per_word // 2 if form.integer else form.per_word
        for field in range(fields):
            if form.integer:
                weights = [self._integers(form, each, field) for each in packed]
                if zeros:
                    weights = [self.sub(*pair) for pair in zip(weights, zeros, strict=True)]
            else:
                weights = [self._floats(form, each, field) for each in packed]
            for row, address in enumerate(inputs):
                at = (address, self.times(index, 4 * fields), 4 * (field + form.integer))
                value = self.spread(self.get(I32 if form.integer else F32, *at))
                for cell, weight in enumerate(weights, 2 * row):
                    if form.integer:
                        sums[cell] = self.add(sums[cell], self._pair_products(self.bitcast(value, _PAIRS), weight))
                        if len(inputs) == MAX_TILE:
                            sums[cell] = self._in_order(sums[cell])
                    else:
                        sums[cell] = self.intrinsic("fmuladd", value, weight, sums[cell])
        return sums

    def _in_order(self, total: Value) -> Value:
        """Keep LLVM from regrouping a sum, which takes more registers than a full tile leaves. It emits nothing."""
        return self.asm(ir.FunctionType(_INTS, [_INTS]), "", "=v,0", [total], False) if _PAIR_PRODUCTS else total

    def _scales(self, form: Layout, address: Value, index: Value) -> Value:
        if not form.short_scales:
            return self.get(_FLOATS, address, self.times(index, 4))
        halves = self.get(ir.VectorType(I16, LANES), address, self.times(index, 2))
        return self.bitcast(self.shl(self.zext(halves, _INTS), _INTS(16)), _FLOATS)

    def _zeros(self, *address: Value) -> Value:
        zeros = self.sext(self.get(ir.VectorType(I8, LANES), *address), ir.VectorType(I16, LANES))
        return self.pick(zeros, [lane // 2 for lane in range(2 * LANES)])

    def _integers(self, form: Layout, words: Value, field: int) -> Value:
        top = self.shl(self.bitcast(words, _PAIRS), _PAIRS(16 - form.bits * (field + 1)))
        return self.ashr(top, _PAIRS(16 - form.bits))

    def _floats(self, form: Layout, words: Value, field: int) -> Value:
        top = self.and_(self.shl(words, _INTS(32 - form.bits * (field + 1))), _INTS(-(1 << (32 - form.bits))))
        if form.exponent_bits == 8:
            return self.bitcast(top, _FLOATS)
        bias = 2 ** (form.exponent_bits - 1) - 1
        moved = self.lshr(self.and_(top, _INTS(2**31 - 1)), _INTS(8 - form.exponent_bits))
        normal = self.bitcast(self.add(moved, _INTS((127 - bias) << 23)), _FLOATS)
        # This is what a subnormal stands for. For every other number it is the larger of the two.
        small = self.intrinsic("fmuladd", normal, _FLOATS(2), _FLOATS(-(2.0 ** (1 - bias))))
        size = self.select(self.fcmp_ordered("<", small, normal), small, normal)
        return self.bitcast(self.or_(self.bitcast(size, _INTS), self.and_(top, _INTS(-(2**31)))), _FLOATS)

    def _pair_products(self, left: Value, right: Value) -> Value:
        if _PAIR_PRODUCTS:
            return self.invoke_named(f"llvm.x86.{_PAIR_PRODUCTS}", _INTS, left, right)
        products = self.mul(*(self.sext(each, ir.VectorType(I32, 2 * LANES)) for each in (left, right)))
        return self.add(*(self.pick(products, range(first, 2 * LANES, 2)) for first in range(2)))
