"""Builds small functions in LLVM IR, and compiles them for this processor."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from llvmlite import binding, ir

Value = Any

binding.initialize_native_target()
binding.initialize_native_asmprinter()
binding.initialize_native_asmparser()
FEATURES = binding.get_host_cpu_features()
WIDE = bool(FEATURES.get("avx512bw"))
LANES = 16 if WIDE else 8

I8, I16, I32, I64, F32, _POINTER = *map(ir.IntType, (8, 16, 32, 64)), ir.FloatType(), ir.PointerType()


@cache
def parallel_for() -> int | None:
    """Return the address of torch's `parallel_for`, if it is exported. Using it avoids a second thread pool."""
    function = getattr(ctypes.CDLL(torch._C.__file__), "torch_parallel_for", None)
    return ctypes.cast(function, ctypes.c_void_p).value if function else None


def compile_entry(entry: "Code") -> Callable[..., None]:
    """Compile a function's module, and return the function as a callable that takes 64-bit integers."""
    binding.add_symbol("torch_parallel_for", parallel_for())
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(binding.get_host_cpu_name(), FEATURES.flatten(), opt=3, jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(entry.module)), machine)
    engine.finalize_object()
    function: Any = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(entry.function.args))(
        engine.get_function_address(entry.function.name)
    )
    function.owner = engine  # It holds the machine code.
    return function  # type: ignore[no-any-return]


class Code(ir.IRBuilder):  # type: ignore[misc]
    """Builds the IR of one function. Addresses are plain integers."""

    def __init__(self, module: Value, name: str, arguments: list[Value]) -> None:
        super().__init__(ir.Function(module, ir.FunctionType(ir.VoidType(), arguments), name).append_basic_block())

    def in_parallel(self, count: Value, work: Value) -> None:
        """End the function by running `work` over `count` indexes on torch's threads.

        `work` gets a first and a last index, and the address of this function's arguments.
        """
        shared = self.ptrtoint(self.alloca(I64, len(self.function.args)), I64)
        for index, value in enumerate(self.function.args):
            self.put(value, shared, 8 * index)
        self.invoke_named("torch_parallel_for", I32, I64(0), count, I64(1), work, shared)
        self.ret_void()

    def fields(self, names: Sequence[str], address: Value) -> dict[str, Value]:
        """Load consecutive 64-bit integers from an address, and return them by name."""
        return {name: self.get(I64, address, 8 * index) for index, name in enumerate(names)}

    def loop(
        self, start: Value, stop: Value, step: int, body: Callable[..., Any], carried: Sequence[Value] = ()
    ) -> Sequence[Value]:
        """Emit a loop that runs at least once.

        `body` gets the index and the carried values, and returns the next values.
        """
        before = self.block
        inside = self.append_basic_block()
        after = self.append_basic_block()
        self.branch(inside)
        self.position_at_end(inside)
        first = [I64(start) if isinstance(start, int) else start, *carried]
        current = [self.phi(value.type) for value in first]
        results = body(*current) or ()
        index = self.add(current[0], I64(step))
        for phi, initial, following in zip(current, first, [index, *results], strict=True):
            phi.add_incoming(initial, before)
            phi.add_incoming(following, self.block)
        self.cbranch(self.icmp_signed("<", index, stop), inside, after)
        self.position_at_end(after)
        return list(results)

    def times(self, value: Value, *factors: Value) -> Value:
        for factor in factors:
            value = self.mul(value, I64(factor) if isinstance(factor, int) else factor)
        return value

    def least(self, left: Value, right: Value) -> Value:
        return self.select(self.icmp_signed("<", left, right), left, right)

    def prefetch(self, base: Value, *offsets: Value) -> None:
        self.invoke_named("llvm.prefetch.p0", ir.VoidType(), self.pointer(base, offsets), I32(0), I32(3), I32(1))

    def get(self, kind: Value, base: Value, *offsets: Value) -> Value:
        return self.load(self.pointer(base, offsets), typ=kind, align=1)

    def put(self, value: Value, base: Value, *offsets: Value) -> None:
        self.store(value, self.pointer(base, offsets), align=1)

    def pointer(self, base: Value, offsets: Sequence[Value]) -> Value:
        pointer = self.inttoptr(base, _POINTER)
        for offset in offsets:
            pointer = self.gep(pointer, [I64(offset) if isinstance(offset, int) else offset], source_etype=I8)
        return pointer

    def pick(self, vector: Value, lanes: Sequence[int]) -> Value:
        return self.shuffle_vector(vector, vector, ir.VectorType(I32, len(lanes))(list(lanes)))

    def spread(self, value: Value, lanes: int = LANES) -> Value:
        return self.pick(self.insert_element(ir.VectorType(value.type, 1)(None), value, I32(0)), [0] * lanes)

    def intrinsic(self, name: str, *vectors: Value) -> Value:
        return self.invoke_named(f"llvm.{name}.v{vectors[0].type.count}f32", vectors[0].type, *vectors)

    def invoke_named(self, name: str, result: Value, *arguments: Value) -> Value:
        signature = ir.FunctionType(result, [each.type for each in arguments])
        return self.call(self.module.globals.get(name) or ir.Function(self.module, signature, name), arguments)
