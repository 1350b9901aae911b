"""A CPU kernel that adds each row's LoRA product to a batch in one call. torch would need two calls per adapter."""

from collections.abc import Callable
from functools import cache

from llvmlite import ir

from seatrial_predictor.engines.embedded.codegen import F32, I64, Code, Value, compile_entry

STRIDE = 16
"""Widths and heights must be multiples of this."""
MAX_PARTS = 3
ARGUMENTS = ("inputs", "width", "outputs", "stride", "rows", "count", "projection")
"""`rows` has `count` pairs: a row of the batch, and the address of its adapter's `[projections, MOST_PARTS, PART]`."""
PART = ("down", "up", "rank", "offset", "height")
"""`down` is `[rank, width]` and `up` is `[rank, height]`. A part that is not there has a rank of 0."""

_VECTOR = ir.VectorType(F32, STRIDE)


@cache
def compiled() -> Callable[..., None]:
    """Compile the kernel, which takes `ARGUMENTS`."""
    module = ir.Module()
    rows = _Code(module, "rows", [I64, I64, I64])
    rows.each_row()
    entry = _Code(module, "entry", [I64] * len(ARGUMENTS))
    entry.in_parallel(entry.function.args[ARGUMENTS.index("count")], rows.function)
    return compile_entry(entry)


class _Code(Code):
    def each_row(self) -> None:
        first, last, shared = self.function.args
        arguments = self.fields(ARGUMENTS, shared)

        def row(number: Value) -> None:
            entry = self.fields(("row", "table"), self.add(arguments["rows"], self.times(number, 16)))
            inputs = self.add(arguments["inputs"], self.times(entry["row"], arguments["width"], 4))
            outputs = self.add(arguments["outputs"], self.times(entry["row"], arguments["stride"], 4))
            parts = self.add(entry["table"], self.times(arguments["projection"], 8 * MAX_PARTS * len(PART)))
            for index in range(MAX_PARTS):
                part = self.fields(PART, self.add(parts, I64(8 * index * len(PART))))
                with self.if_then(self.icmp_signed(">", part["rank"], I64(0))):
                    self._part(part, inputs, arguments["width"], self.add(outputs, self.times(part["offset"], 4)))

        self.loop(first, last, 1, row)
        self.ret_void()

    def _part(self, part: dict[str, Value], inputs: Value, width: Value, outputs: Value) -> None:
        def direction(number: Value) -> None:
            down = self.add(part["down"], self.times(number, width, 4))
            up = self.add(part["up"], self.times(number, part["height"], 4))

            def product(at: Value, sums: Value) -> list[Value]:
                return [self.intrinsic("fmuladd", self._at(down, at), self._at(inputs, at), sums)]

            (sums,) = self.loop(0, width, STRIDE, product, [_VECTOR(None)])
            for shift in (8, 4, 2, 1):  # Every lane ends with the sum of all.
                sums = self.fadd(sums, self.pick(sums, [lane ^ shift for lane in range(STRIDE)]))

            def add(at: Value) -> None:
                total = self.intrinsic("fmuladd", self._at(up, at), sums, self._at(outputs, at))
                self.put(total, outputs, self.times(at, 4))

            self.loop(0, part["height"], STRIDE, add)

        self.loop(0, part["rank"], 1, direction)

    def _at(self, base: Value, index: Value) -> Value:
        return self.get(_VECTOR, base, self.times(index, 4))
