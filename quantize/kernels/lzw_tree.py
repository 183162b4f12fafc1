"""An LZW dictionary as a tree, laid out so that one SIMD vector compares a string's children.

The children of a string extend it by one symbol. They are stored in blocks, one per lane, each
with the color of its last symbol.
"""

from typing import NamedTuple

import numpy as np

from quantize.kernels.arrays import Floats2D, Floats3D, Ints2D
from quantize.kernels.runtime.kernel import kernel_helper
from quantize.kernels.simd import LANES, load, splat, store, to_bitmask

NONE = -1
EMPTY_LANE = np.float32(1e9)  # fills a lane without a child; far from every color
SYMBOL_ROW = 3  # the row of a block after the three color axes
CHILDREN, SYMBOL, PARENT = range(3)  # the columns of `LzwTree.strings`
LANE_COUNT, PREVIOUS_BLOCK = range(2)  # the columns of `LzwTree.links`


class LzwTree(NamedTuple):
    """The dictionary. Block `code` is allocated, if needed, when string `code` is added."""

    strings: Ints2D  # (MAX_CODES, 3) the newest block of children, the last symbol, the prefix
    blocks: Floats3D  # (B, 4, LANES)
    codes: Ints2D  # (B, LANES) of the children
    links: Ints2D  # (B, 2) the number of filled lanes, and the previous full block


@kernel_helper
def add_string(tree: LzwTree, centers: Floats2D, code: int, parent: int, symbol: int) -> bool:
    """Add string `parent` + `symbol` as `code`. Return False if another code already has it."""
    strings, blocks, codes, links = tree
    block = newest = strings[parent, CHILDREN]
    while block != NONE:
        if to_bitmask(load(blocks[block, SYMBOL_ROW], 0) != splat(symbol)) != (1 << LANES) - 1:
            return False
        block = links[block, PREVIOUS_BLOCK]
    if newest == NONE or links[newest, LANE_COUNT] == LANES:
        links[code, LANE_COUNT], links[code, PREVIOUS_BLOCK] = 0, newest
        for row in range(4):
            store(blocks[code, row], 0, splat(EMPTY_LANE))
        strings[parent, CHILDREN] = newest = code
    lane = links[newest, LANE_COUNT]
    for axis in range(3):
        blocks[newest, axis, lane] = centers[symbol, axis]
    blocks[newest, SYMBOL_ROW, lane], codes[newest, lane] = symbol, code
    links[newest, LANE_COUNT] = lane + 1
    strings[code, CHILDREN], strings[code, SYMBOL], strings[code, PARENT] = NONE, symbol, parent
    return True


@kernel_helper
def remove_last_child(tree: LzwTree, parent: int) -> None:
    """Remove the most recently added child of `parent`."""
    block = tree.strings[parent, CHILDREN]
    tree.links[block, LANE_COUNT] -= 1
    for row in range(4):
        tree.blocks[block, row, tree.links[block, LANE_COUNT]] = EMPTY_LANE
