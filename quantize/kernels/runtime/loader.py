"""Identifies the host CPU, and loads a kernel's object file into executable memory.

On Linux x86-64 a minimal ELF linker does this without LLVM. It supports read-only sections,
relative relocations and calls to a few C functions. LLVM loads any other object, on any platform.
"""

import ctypes
import mmap
import os
import struct
import sys
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

lazy import llvmlite.binding as llvm

from quantize.core.errors import QuantizeError
from quantize.kernels.runtime.signature import ENTRY_NAME

CPU_INFO = "/proc/cpuinfo"

# Linked code starts with a slot for the address of each of these, and then its entry point.
C_FUNCTIONS = ("memcpy", "memmove", "memset")
ENTRY_OFFSET = 8 * len(C_FUNCTIONS)

SYMBOL_TABLE = 2  # SHT_SYMTAB
RELOCATIONS = 4  # SHT_RELA
WRITABLE = 1  # SHF_WRITE
ALLOCATED = 2  # SHF_ALLOC
RELATIVE_RELOCATIONS = (2, 4)  # R_X86_64_PC32 and R_X86_64_PLT32
JUMP = b"\xe9"  # each jump opcode is followed by a 32-bit displacement
INDIRECT_JUMP = b"\xff\x25"

_allocations: list[object] = []  # the mappings and LLVM engines that own the loaded code


class ElfSection(NamedTuple):
    """The fields of an ELF section header that linking needs."""

    kind: int
    flags: int
    offset: int
    size: int
    link: int
    target: int
    alignment: int


def supports_mmap_loading() -> bool:
    """Return whether code can be loaded without LLVM: on Linux x86-64 with known CPU flags."""
    return bool(_read_linux_cpu_flags())


def get_host_identity() -> str:
    """Return a string that differs between hosts whose object files are incompatible."""
    return _read_linux_cpu_flags() or " ".join(_get_llvm_target())


def create_target_machine() -> Any:
    """Return the LLVM target machine for this CPU and its loader."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, cpu, features = _get_llvm_target()
    target = llvm.Target.from_triple(triple)
    if supports_mmap_loading():
        return target.create_target_machine(cpu, features, reloc="pic", codemodel="small")
    # These are the settings that Numba gives the same loader. They select ELF on Windows.
    reloc = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(cpu, features, reloc=reloc, jit=True)


@cache
def _read_linux_cpu_flags() -> str:
    if sys.platform == "linux" and os.uname().machine == "x86_64" and sys.maxsize > 2**32:
        with suppress(OSError), open(CPU_INFO, "rb") as lines:
            # An x86 container emulated on an ARM machine has no such line.
            return next((line.decode() for line in lines if line.startswith(b"flags")), "")
    return ""


@cache
def _get_llvm_target() -> tuple[str, str, str]:
    """Return the target triple, the CPU name and the CPU features."""
    features = ""
    with suppress(RuntimeError):  # where LLVM cannot list them, the CPU's name implies them
        features = llvm.get_host_cpu_features().flatten()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def load_object(object_file: bytes) -> int:
    """Load `object_file` and return its entry address. LLVM, the fallback, adds 30 ms and 40 MB."""
    address = load_with_mmap(object_file) if supports_mmap_loading() else None
    return address or load_with_llvm(object_file)


def load_with_mmap(object_file: bytes) -> int | None:
    """Return the entry address of `object_file`, or None if it needs a complete linker."""
    code = _link_elf(object_file)
    if code is None:
        return None
    memory = mmap.mmap(-1, len(code), mmap.MAP_PRIVATE)
    memory[:] = _get_c_addresses() + code[ENTRY_OFFSET:]
    start = _make_executable(memory)
    _allocations.append(memory)
    return start + ENTRY_OFFSET


def load_with_llvm(object_file: bytes) -> int:
    """Return the entry address of `object_file`, linked by LLVM without compiling.

    LLVM finds functions such as memcpy and Windows' __chkstk in the libraries that the process
    has loaded, and adds the underscore that names have on macOS.
    """
    # ARM needs llvmlite's own memory manager, which keeps an object's sections close together.
    # llvmlite would decide this through `platform`, which starts a process on Windows.
    is_arm = llvm.get_process_triple().startswith(("aarch64", "arm64"))
    # Every object has the same entry name, so each gets an engine of its own.
    machine = create_target_machine()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine, is_arm)
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
    _allocations.append(engine)
    # This also links the object. `finalize_object` would compile the empty module as well.
    address: int = engine.get_function_address(ENTRY_NAME)
    assert address
    return address


def check_executable_memory() -> None:
    """Raise `QuantizeError` if Linux denies this process executable memory.

    LLVM ignores a failed `mprotect`, so Numba and `load_with_llvm` would segfault instead.
    """
    if sys.platform == "linux":
        with mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE) as memory:
            _make_executable(memory)


def _make_executable(memory: mmap.mmap) -> int:
    """Make `memory` read-only and executable, and return its address."""
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    if ctypes.CDLL(None, use_errno=True).mprotect(
        ctypes.c_void_p(address), ctypes.c_size_t(len(memory)), mmap.PROT_READ | mmap.PROT_EXEC
    ):
        raise QuantizeError(
            f"the system denies executable memory (mprotect: {os.strerror(ctypes.get_errno())}), "
            "which quantize needs; check MemoryDenyWriteExecute, PR_SET_MDWE and SELinux execmem"
        )
    return address


@cache
def _get_c_addresses() -> bytes:
    pointers = (ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p) for name in C_FUNCTIONS)
    return b"".join(map(bytes, pointers))


def _link_elf(elf: bytes) -> bytes | None:
    """Return `elf` as position-independent code, or None if it has an unsupported relocation.

    The layout is: empty address slots, a jump to the entry point, an indirect jump through each
    slot, and the sections.
    """
    table_offset, count = struct.unpack_from("<Q12xH", elf, 0x28)  # e_shoff and e_shnum
    headers = elf[table_offset : table_offset + 64 * count]
    sections = [ElfSection(*fields) for fields in struct.iter_unpack("<4xIQ8x2Q2IQ8x", headers)]

    def read_section(section: ElfSection) -> bytes:
        return elf[section.offset : section.offset + section.size]

    code = bytearray(ENTRY_OFFSET) + JUMP + bytes(4)
    external = {}
    for slot, name in enumerate(C_FUNCTIONS):
        external[name] = len(code)
        code += INDIRECT_JUMP + struct.pack("<i", 8 * slot - len(code) - 6)
    starts = {}
    for index, section in enumerate(sections):
        if section.flags & ALLOCATED and not section.flags & WRITABLE:
            code += bytes(-len(code) % max(section.alignment, 1))
            starts[index] = len(code)
            code += read_section(section)

    # Resolve each symbol to its offset in `code`; None if it is undefined there.
    table = next(section for section in sections if section.kind == SYMBOL_TABLE)
    names, symbol_offsets = read_section(sections[table.link]), []
    for name_offset, section_index, value in struct.iter_unpack("<I2xHQ8x", read_section(table)):
        name = names[name_offset : names.index(0, name_offset)].decode()
        target = starts[section_index] + value if section_index in starts else external.get(name)
        symbol_offsets.append(target)
        if name == ENTRY_NAME and target is not None:
            struct.pack_into("<i", code, ENTRY_OFFSET + 1, target - ENTRY_OFFSET - 5)

    # Apply each relocation as a 32-bit displacement.
    for section in sections:
        if section.kind == RELOCATIONS and section.target in starts:
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", read_section(section)):
                patch_offset, target = starts[section.target] + offset, symbol_offsets[symbol]
                if kind not in RELATIVE_RELOCATIONS or target is None:
                    return None
                struct.pack_into("<i", code, patch_offset, target + addend - patch_offset)
    return bytes(code)
