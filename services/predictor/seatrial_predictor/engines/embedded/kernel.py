"""Multiplies by packed weights without expanding them. LLVM compiles the loops for this processor on first use.

Weights are 32-bit words, as the artifact packs them, in panels of `[words of a row, PANEL rows]`. So a vector holds one
word of each of several outputs, and no sum runs across lanes. For integer weights each input row is rounded to 16 bits,
which multiply twice as fast as floats and lose less than bfloat16 does.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from typing import Any

import torch
from llvmlite import binding, ir

from seatrial_predictor.engines.embedded.weights import Format

Value = Any

binding.initialize_native_target()
binding.initialize_native_asmprinter()
_FEATURES = binding.get_host_cpu_features()
_WIDE = bool(_FEATURES.get("avx512bw"))
_LANES = 16 if _WIDE else 8
_PAIR_PRODUCTS = "avx512.pmaddw.d.512" if _WIDE else "avx2.pmadd.wd" if _FEATURES.get("avx2") else None
_PREFETCH_BYTES = 2048

PANEL = 2 * _LANES
MAX_TILE = 8 if _WIDE else 4
"""Input rows whose sums fit in the registers at once."""
STRIDE = 16
"""Widths are padded to a multiple of this."""
ARGUMENTS = ("inputs", "rounded", "outputs", "rows", "words", "scales", "zeros", "panels", "length", "span")
"""`rounded` is scratch as large as the inputs. `length` and `span` are the words of a row and of a group."""

_I8, _I16, _I32, _I64, _F32, _POINTER = *map(ir.IntType, (8, 16, 32, 64)), ir.FloatType(), ir.PointerType()
_INTS = ir.VectorType(_I32, _LANES)
_FLOATS = ir.VectorType(_F32, _LANES)
_PAIRS = ir.VectorType(_I16, 2 * _LANES)


@cache
def parallel_for() -> int | None:
    """The address of torch's own, so that its threads do this work too and no second pool competes with them."""
    function = getattr(ctypes.CDLL(torch._C.__file__), "torch_parallel_for", None)
    return ctypes.cast(function, ctypes.c_void_p).value if function else None


@cache
def compiled(form: Format, tile: int) -> Callable[..., None]:
    """Takes `ARGUMENTS`. The outputs must have a multiple of `tile` rows."""
    module = ir.Module()
    panels = _Code(module, "panels", [_I64, _I64, _I64])
    panels.multiply(form, tile)
    entry = _Code(module, "entry", [_I64] * len(ARGUMENTS))
    entry.share_out(form, panels.function)
    binding.add_symbol("torch_parallel_for", parallel_for())
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(binding.get_host_cpu_name(), _FEATURES.flatten(), opt=3, jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    engine.finalize_object()
    function: Any = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(ARGUMENTS))(engine.get_function_address("entry"))
    function.owner = engine  # It holds the machine code.
    return function  # type: ignore[no-any-return]


class _Code(ir.IRBuilder):  # type: ignore[misc]
    """Writes one function. Addresses are plain integers."""

    def __init__(self, module: Value, name: str, arguments: list[Value]) -> None:
        super().__init__(ir.Function(module, ir.FunctionType(ir.VoidType(), arguments), name).append_basic_block())

    def share_out(self, form: Format, work: Value) -> None:
        given = dict(zip(ARGUMENTS, self.function.args, strict=True))
        if form.integer:
            self.loop(0, given["rows"], 1, lambda row: self._round_row(form, given, row))
        shared = self.ptrtoint(self.alloca(_I64, len(ARGUMENTS)), _I64)
        for index, value in enumerate(given.values()):
            self.put(value, shared, 8 * index)
        self.invoke_named("torch_parallel_for", _I32, _I64(0), given["panels"], _I64(1), work, shared)
        self.ret_void()

    def multiply(self, form: Format, tile: int) -> None:
        first, last, shared = self.function.args
        given = {name: self.get(_I64, shared, 8 * index) for index, name in enumerate(ARGUMENTS)}

        def each_tile(panel: Value) -> None:
            self.loop(0, given["rows"], tile, lambda row: self._tile(form, tile, given, panel, row))

        self.loop(first, last, 1, each_tile)
        self.ret_void()

    def _round_row(self, form: Format, given: dict[str, Value], row: Value) -> None:
        """Leaves the row's scale, and then its values in the order in which a word's halves pair them."""
        width = self.times(given["length"], form.per_word)
        vector = ir.VectorType(_F32, STRIDE)
        source, target = (self.add(given[name], self.times(row, width, 4)) for name in ("inputs", "rounded"))

        def highest(at: Value, peaks: Value) -> list[Value]:
            sizes = self.intrinsic("fabs", self.get(vector, source, self.times(at, 4)))
            return [self.select(self.fcmp_ordered(">", sizes, peaks), sizes, peaks)]

        (peaks,) = self.loop(0, width, STRIDE, highest, [vector(1e-30)])
        peak = self.invoke_named(f"llvm.vector.reduce.fmax.v{STRIDE}f32", _F32, peaks)
        self.put(self.fdiv(peak, _F32(32767)), target)
        inverse = self.spread(self.fdiv(_F32(32767), peak), STRIDE)
        size = form.per_word
        order = [at - at % size + at % size // 2 + at % 2 * size // 2 for at in range(STRIDE)]

        def convert(at: Value) -> None:
            steps = self.intrinsic("rint", self.fmul(self.get(vector, source, self.times(at, 4)), inverse))
            self.put(self.pick(self.fptosi(steps, ir.VectorType(_I16, STRIDE)), order), target, self.times(at, 2), 4)

        self.loop(0, width, STRIDE, convert)

    def _tile(self, form: Format, tile: int, given: dict[str, Value], panel: Value, row: Value) -> None:
        """`tile` input rows times one panel. Rows past the last repeat it."""
        length = given["length"]
        span = given["span"]
        last = self.sub(given["rows"], _I64(1))
        rows = [self.add(row, _I64(offset)) for offset in range(tile)]
        base = given["rounded" if form.integer else "inputs"]
        row_bytes = self.times(length, 4 * form.per_word)
        clamped = [self.select(self.icmp_signed("<", each, last), each, last) for each in rows]
        inputs = [self.add(base, self.mul(each, row_bytes)) for each in clamped]
        words = self.add(given["words"], self.times(panel, length, 4 * PANEL))
        groups = self.udiv(length, span)
        cells = list(product(range(tile), range(2)))

        def group(number: Value, *totals: Value) -> list[Value]:
            at = self.times(self.add(self.mul(panel, groups), number), PANEL)
            start = self.mul(number, span)
            zeros = [self._zeros(given["zeros"], at, half * _LANES) for half in range(2) if form.integer]

            def word(index: Value, *sums: Value) -> Sequence[Value]:
                packed = [self.get(_INTS, words, self.times(index, 4 * PANEL), 4 * _LANES * half) for half in range(2)]
                for line in range(0, 4 * PANEL, 64):
                    ahead = self._pointer(words, [self.times(index, 4 * PANEL), _PREFETCH_BYTES + line])
                    self.invoke_named("llvm.prefetch.p0", ir.VoidType(), ahead, _I32(0), _I32(3), _I32(1))
                return self._word(form, packed, zeros, inputs, index, list(sums))

            sums = self.loop(start, self.add(start, span), 1, word, [(_INTS if zeros else _FLOATS)(None)] * len(cells))
            scales = [self.get(_FLOATS, given["scales"], self.times(at, 4), 4 * _LANES * half) for half in range(2)]
            return [
                self.intrinsic("fmuladd", self.sitofp(each, _FLOATS) if zeros else each, scales[half], total)
                for (_, half), each, total in zip(cells, sums, totals, strict=True)
            ]

        totals = self.loop(0, groups, 1, group, [_FLOATS(None)] * len(cells))
        for (offset, half), total in zip(cells, totals, strict=True):
            if form.integer:
                total = self.fmul(total, self.spread(self.get(_F32, inputs[offset])))
            cell = self.add(self.mul(rows[offset], given["panels"]), panel)
            self.put(total, given["outputs"], self.times(cell, 4 * PANEL), 4 * _LANES * half)

    def _word(
        self,
        form: Format,
        packed: list[Value],
        zeros: list[Value],
        inputs: list[Value],
        index: Value,
        sums: list[Value],
    ) -> list[Value]:
        fields = form.per_word // 2 if form.integer else form.per_word
        for field in range(fields):
            if form.integer:
                weights = [self._integers(form, each, field, zero) for each, zero in zip(packed, zeros, strict=True)]
            else:
                weights = [self._floats(form, each, field) for each in packed]
            for row, address in enumerate(inputs):
                at = (address, self.times(index, 4 * fields), 4 * (field + form.integer))
                value = self.spread(self.get(_I32 if form.integer else _F32, *at))
                for cell, weight in enumerate(weights, 2 * row):
                    if form.integer:
                        sums[cell] = self.add(sums[cell], self._pair_products(self.bitcast(value, _PAIRS), weight))
                    else:
                        sums[cell] = self.intrinsic("fmuladd", value, weight, sums[cell])
        return sums

    def _zeros(self, *address: Value) -> Value:
        zeros = self.zext(self.get(ir.VectorType(_I8, _LANES), *address), _INTS)
        return self.bitcast(self.or_(zeros, self.shl(zeros, _INTS(16))), _PAIRS)

    def _integers(self, form: Format, words: Value, field: int, zeros: Value) -> Value:
        shifted = self.lshr(self.bitcast(words, _PAIRS), _PAIRS(field * form.bits))
        return self.sub(self.and_(shifted, _PAIRS(2**form.bits - 1)), zeros)

    def _floats(self, form: Format, words: Value, field: int) -> Value:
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
        products = self.mul(*(self.sext(each, ir.VectorType(_I32, 2 * _LANES)) for each in (left, right)))
        return self.add(*(self.pick(products, range(first, 2 * _LANES, 2)) for first in range(2)))

    def loop(
        self, start: Value, stop: Value, step: int, body: Callable[..., Any], carried: Sequence[Value] = ()
    ) -> Sequence[Value]:
        """Runs at least once. The body gets the index and the carried values, and returns the next ones."""
        before = self.block
        inside = self.append_basic_block()
        after = self.append_basic_block()
        self.branch(inside)
        self.position_at_end(inside)
        first = [_I64(start) if isinstance(start, int) else start, *carried]
        current = [self.phi(value.type) for value in first]
        results = body(*current) or ()
        index = self.add(current[0], _I64(step))
        for phi, initial, following in zip(current, first, [index, *results], strict=True):
            phi.add_incoming(initial, before)
            phi.add_incoming(following, self.block)
        self.cbranch(self.icmp_signed("<", index, stop), inside, after)
        self.position_at_end(after)
        return list(results)

    def times(self, value: Value, *factors: Value) -> Value:
        for factor in factors:
            value = self.mul(value, _I64(factor) if isinstance(factor, int) else factor)
        return value

    def get(self, kind: Value, base: Value, *offsets: Value) -> Value:
        return self.load(self._pointer(base, offsets), typ=kind, align=1)

    def put(self, value: Value, base: Value, *offsets: Value) -> None:
        self.store(value, self._pointer(base, offsets), align=1)

    def _pointer(self, base: Value, offsets: Sequence[Value]) -> Value:
        pointer = self.inttoptr(base, _POINTER)
        for offset in offsets:
            pointer = self.gep(pointer, [_I64(offset) if isinstance(offset, int) else offset], source_etype=_I8)
        return pointer

    def pick(self, vector: Value, lanes: Sequence[int]) -> Value:
        return self.shuffle_vector(vector, vector, ir.VectorType(_I32, len(lanes))(list(lanes)))

    def spread(self, value: Value, lanes: int = _LANES) -> Value:
        return self.pick(self.insert_element(ir.VectorType(value.type, 1)(None), value, _I32(0)), [0] * lanes)

    def intrinsic(self, name: str, *vectors: Value) -> Value:
        return self.invoke_named(f"llvm.{name}.v{vectors[0].type.count}f32", vectors[0].type, *vectors)

    def invoke_named(self, name: str, result: Value, *arguments: Value) -> Value:
        signature = ir.FunctionType(result, [each.type for each in arguments])
        return self.call(self.module.globals.get(name) or ir.Function(self.module, signature, name), arguments)
