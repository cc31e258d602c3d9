"""Reads Hopper's machine code for two faults that the emulator cannot show, and a GPU only now and then."""

import os
import re
import subprocess
from pathlib import Path

import pytest

MODULES = ["warpgroup_attention", "warpgroup_batch", "warpgroup_product"]


def product_loops(listing):
    """The instructions of each loop that holds a warpgroup product, without their predicates."""
    lines = re.findall(r"/\*([0-9a-f]{4,5})\*/\s+(?:@\S+ )?(.*?) ?;", listing)
    places = {int(address, 16): place for place, (address, _) in enumerate(lines)}
    for place, (_, text) in enumerate(lines):
        if branch := re.match(r"BRA (?:\S+, )?0x([0-9a-f]+)", text):
            body = [text for _, text in lines[places[int(branch[1], 16)] : place]]
            # Long waits lie beyond the kernel's end, and branch back into it.
            if "EXIT" not in body and any(text.startswith("HGMMA") for text in body):
                yield body


def written_registers(text):
    match = re.match(r"(?!ST|ISETP|FSETP)(\S+) (?:P\w+, )?R(\d+)", text)
    if not match:
        return set()
    count = 4 if ".128" in match[1] else 2 if re.search(r"\.64|WIDE|CS2R", match[1]) else 1
    return set(range(int(match[2]), int(match[2]) + count))


def overwrites(loop):
    """The instructions that write to the left operand of a product that may still be running."""
    groups, open_group, found = [], set(), []
    for text in 2 * loop:
        if text.startswith("HGMMA"):
            if left := re.match(r"\S+ R\d+, R(\d+)", text):
                open_group |= set(range(int(left[1]), int(left[1]) + 4))
            if "gsb0" in text:
                groups, open_group = [*groups, open_group], set()
        elif wait := re.match(r"WARPGROUP.DEPBAR.LE gsb0, 0x(\w+)", text):
            groups = groups[max(len(groups) - int(wait[1], 16), 0) :]
        elif written_registers(text) & open_group.union(*groups):
            found.append(text)
    return found


def test_a_load_before_the_wait_is_found():
    load, wait = "LDS.128 R56, [R23]", "WARPGROUP.DEPBAR.LE gsb0, 0x0"
    product = "HGMMA.64x64x16.F32 R24, R56, gdesc[UR8], R24, gsb0"
    assert overwrites([load, wait, product]) == [load]
    assert overwrites([wait, load, product]) == []


@pytest.mark.parametrize("module", MODULES)
def test_products_overlap_and_keep_their_operands(module):
    image = Path(os.environ["SCORIA_BUILD_DIR"]) / "src/backend/cuda" / f"{module}.fatbin"
    if not image.exists():
        pytest.skip("this build has no CUDA kernels")
    listing = subprocess.run(["cuobjdump", "-sass", image], check=True, capture_output=True, text=True).stdout
    kernels = [kernel for kernel in listing.split("Function : ")[1:] if "HGMMA" in kernel]
    assert kernels
    for kernel in kernels:
        name = kernel.split()[0]
        loops = list(product_loops(kernel))
        assert loops, name
        for loop in loops:
            assert overwrites(loop) == [], name
            # Where the assembler has given up on overlap, every product closes a group.
            assert any(text.startswith("HGMMA") and "gsb0" not in text for text in loop), name
