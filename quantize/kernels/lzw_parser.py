"""Rate-distortion optimized parsing of a GIF frame: chooses pixels and LZW codes together.

Every code costs about the same number of bits at any string length. A beam search of the
dictionary tree finds the string with the best trade-off between error and length. The transparent
symbol is an additional entry whose color is that of the canvas.
"""

from typing import NamedTuple

import numpy as np

from quantize.kernels.arrays import Bytes, Floats, Floats2D, Floats3D, Ints, Ints2D, Shorts
from quantize.kernels.deflate_parser import (
    BELOW_WEIGHT,
    DIAGONAL_WEIGHT,
    INFINITE_COST,
    ZERO,
    Point,
    add_scaled_error,
    clamp_error,
    compute_gains,
    subtract_center,
)
from quantize.kernels.lzw import CLEAR_CODE, FIRST_STRING, MAX_CODES
from quantize.kernels.lzw_tree import (
    CHILDREN,
    LANE_COUNT,
    NONE,
    PARENT,
    PREVIOUS_BLOCK,
    SYMBOL,
    SYMBOL_ROW,
    LzwTree,
    add_string,
    remove_last_child,
)
from quantize.kernels.runtime.kernel import Kernel, kernel_helper
from quantize.kernels.simd import (
    find_lowest_bit,
    load,
    minimum,
    reduce_min,
    splat,
    store,
    to_bitmask,
    where,
)

UNCONSTRAINED = 0xFFFF  # in `LzwRegion.required`: any opaque entry is allowed
COST = 3  # the row of `LzwScratch.paths` after the three error axes
BLOCK, ROW, LANE = range(3)  # the columns of `LzwScratch.beam`
# Tuned for SSIMULACRA2 per byte. Errors are in bits: multiples of `rd_lambda`.
BEAM_WIDTH = 16  # strings
MAX_BLOCKS = 2 * BEAM_WIDTH  # blocks of children compared per pixel
MARGIN_DECAY = np.float32(0.7)  # factor on the margin while the beam is too wide
MARGIN_BITS = np.float32(8)  # maximum cost above the best string of the same length
BEAM_MARGIN_BITS = np.float32(6)  # maximum cost above the best shorter string
PIXEL_BITS = np.float32(4.5)  # credit per pixel, divided by sqrt(mean string length)
LENGTH_SMOOTHING = np.float32(0.12)  # weight of the latest string in that moving average
MAX_AVERAGED_LENGTH = 64  # pixels
REUSE_BITS = np.float32(0.6)  # credit per transparent pixel, which adds useful dictionary strings
ERROR_ALLOWANCE = np.float32(1.1)  # multiple of a pixel's minimum error, which any code incurs
NO_ERROR = (ZERO, ZERO, ZERO, ZERO)


class LzwTargets(NamedTuple):
    """The source data of the M pixels of a frame that may change."""

    points: Floats2D  # (3, M)
    weights: Floats  # (M,) error weights
    smoothness: Floats  # (M,) from 0 in texture to 1
    labels: Bytes  # (M,) the nearest entries


class LzwRegion(NamedTuple):
    """The N pixels of a rectangle, in row-major order."""

    target_indices: Ints  # in `LzwTargets`; any valid index for a pixel with a required entry
    required: Shorts  # the entry that each pixel must display, or UNCONSTRAINED
    canvas: Shorts  # the entries displayed before the frame; updated in place


class LzwScratch(NamedTuple):
    """Scratch buffers of the beam search."""

    paths: Floats3D  # (2 MAX_BLOCKS, 4, LANES) errors and costs at this length and the previous
    path_blocks: Ints  # (2 MAX_BLOCKS,) the tree block of each row of `paths`
    beam: Ints2D  # (MAX_BLOCKS LANES + 1, 3) each string's child block and position in `paths`
    row_errors: Floats2D  # (width, 3) errors from the row above; zeros at the start
    string: Ints  # (MAX_CODES,)


@kernel_helper
def get_point(targets: LzwTargets, index: np.uint32) -> Point:
    return targets.points[0, index], targets.points[1, index], targets.points[2, index], ZERO


@kernel_helper
def get_row_error(row_errors: Floats2D, x: int) -> Point:
    return row_errors[x, 0], row_errors[x, 1], row_errors[x, 2], ZERO


@kernel_helper
def get_path_error(paths: Floats3D, row: int, lane: int) -> Point:
    return paths[row, 0, lane], paths[row, 1, lane], paths[row, 2, lane], ZERO


@kernel_helper
def find_min_error(block: Floats2D, adjusted: Point) -> np.float32:
    """Return the minimum squared distance from `adjusted` to the colors in `block`."""
    p, q = splat(adjusted[0]) - load(block[0], 0), splat(adjusted[1]) - load(block[1], 0)
    r = splat(adjusted[2]) - load(block[2], 0)
    return reduce_min(p * p + q * q + r * r)


@kernel_helper
def prune_beam(scratch: LzwScratch, count: int, min_cost: np.float32, margin: np.float32) -> int:
    """Keep at most `BEAM_WIDTH` of the `count` strings, by shrinking `margin`; return how many."""
    paths, beam = scratch.paths, scratch.beam
    for _ in range(BEAM_WIDTH):
        if count <= BEAM_WIDTH:
            break
        margin *= MARGIN_DECAY
        kept_count = 0
        for path in range(count):
            block, row, lane = beam[path, BLOCK], beam[path, ROW], beam[path, LANE]
            beam[kept_count, BLOCK] = block
            beam[kept_count, ROW] = row
            beam[kept_count, LANE] = lane
            kept_count += paths[row, COST, lane] <= min_cost + margin
        count = kept_count
    return min(count, BEAM_WIDTH)


@kernel_helper
def find_best_string(
    region: LzwRegion,
    targets: LzwTargets,
    centers: Floats2D,
    transparent: int,
    start: int,
    previous_error: Point,
    rd_lambda: np.float32,
    pixel_credit: np.float32,
    tree: LzwTree,
    scratch: LzwScratch,
) -> tuple[int, int]:
    """Return the code to write at pixel `start`, and its length in pixels.

    Strings of different lengths are compared by their error minus an allowance for each pixel,
    which includes `pixel_credit`. `previous_error` is the residual of pixel `start` - 1.
    """
    paths = scratch.paths
    path_blocks = scratch.path_blocks
    beam = scratch.beam
    row_errors = scratch.row_errors
    width, margin = len(row_errors), MARGIN_BITS * rd_lambda
    best_cost, code, length = INFINITE_COST, 0, 1
    first_row, count, allowance, x = MAX_BLOCKS, 1, ZERO, start % width
    paths[0, 0, 0], paths[0, 1, 0], paths[0, 2, 0], paths[0, COST, 0] = previous_error
    is_free = region.required[start] == UNCONSTRAINED
    nearest = targets.labels[np.uint32(region.target_indices[start])]
    entry = int(nearest) if is_free else int(region.required[start])
    beam[0, BLOCK], beam[0, ROW], beam[0, LANE] = MAX_CODES + entry, 0, 0
    for pixel in range(start, len(region.required)):
        index = np.uint32(region.target_indices[pixel])
        point, weight = get_point(targets, index), targets.weights[index]
        required, canvas_entry = region.required[pixel], region.canvas[pixel]
        target, (above_gain, left_gain) = point, compute_gains(targets.smoothness[index], rd_lambda)
        if pixel - start < width - 1:  # beyond that, the row above is part of this string
            target = add_scaled_error(point, (above_gain, ZERO), get_row_error(row_errors, x))
        x = x + 1 if x + 1 < width else 0
        block, path_row, lane = beam[0, BLOCK], beam[0, ROW], beam[0, LANE]
        allowance += pixel_credit
        if required == UNCONSTRAINED:
            residual = get_path_error(paths, path_row, lane)
            adjusted = add_scaled_error(target, (left_gain, ZERO), residual)
            neighbors = tree.blocks[MAX_CODES + targets.labels[index]]
            allowance += ERROR_ALLOWANCE * weight * find_min_error(neighbors, adjusted)

        is_chain = tree.links[block, LANE_COUNT] == 1 and tree.links[block, PREVIOUS_BLOCK] == NONE
        if count == 1 and is_chain and required == canvas_entry:
            # Fast path for static areas, where the only child is the transparent symbol.
            child = tree.codes[block, 0]
            if tree.strings[child, SYMBOL] == transparent:
                paths[path_row, 0, lane] = paths[path_row, 1, lane] = paths[path_row, 2, lane] = 0
                paths[path_row, COST, lane] -= REUSE_BITS * rd_lambda
                net_cost = paths[path_row, COST, lane] - allowance
                if net_cost <= best_cost:
                    best_cost, code, length = net_cost, child, pixel + 1 - start
                beam[0, BLOCK] = tree.strings[child, CHILDREN]
                if beam[0, BLOCK] == NONE:
                    break
                continue

        # Compare the children of each string in the beam with this pixel.
        row, min_costs, reused = first_row, splat(INFINITE_COST), centers[canvas_entry]
        for path in range(count):
            block, path_row, lane = beam[path, BLOCK], beam[path, ROW], beam[path, LANE]
            residual = get_path_error(paths, path_row, lane)
            adjusted = add_scaled_error(target, (left_gain, ZERO), residual)
            path_cost = paths[path_row, COST, lane]
            while block != NONE and row < first_row + MAX_BLOCKS:
                children = tree.blocks[block]
                symbols = load(children[SYMBOL_ROW], 0)
                is_opaque = symbols != splat(transparent)
                costs = where(
                    is_opaque, splat(path_cost), splat(path_cost - REUSE_BITS * rd_lambda)
                )
                p = q = r = splat(0)
                if required == UNCONSTRAINED:
                    p = where(is_opaque, load(children[0], 0), splat(reused[0]))
                    q = where(is_opaque, load(children[1], 0), splat(reused[1]))
                    r = where(is_opaque, load(children[2], 0), splat(reused[2]))
                    p, q, r = splat(adjusted[0]) - p, splat(adjusted[1]) - q, splat(adjusted[2]) - r
                    costs = costs + splat(weight) * (p * p + q * q + r * r)
                else:
                    is_mismatch = where(is_opaque, symbols, splat(canvas_entry)) != splat(required)
                    costs = where(is_mismatch, splat(INFINITE_COST), costs)
                store(paths[row, 0], 0, p)
                store(paths[row, 1], 0, q)
                store(paths[row, 2], 0, r)
                store(paths[row, COST], 0, costs)
                path_blocks[row], min_costs = block, minimum(min_costs, costs)
                row, block = row + 1, tree.links[block, PREVIOUS_BLOCK]

        # The next beam is the strings within `margin` of `min_cost` that have children.
        min_cost = reduce_min(min_costs)
        bound = best_cost + allowance + BEAM_MARGIN_BITS * rd_lambda
        if min_cost >= bound:
            break
        limit, count, best_child = min(bound, min_cost + margin), 0, 0
        for path_row in range(first_row, row):
            lane_mask = to_bitmask(load(paths[path_row, COST], 0) <= splat(limit))
            while lane_mask:
                lane, lane_mask = find_lowest_bit(lane_mask), lane_mask & lane_mask - 1
                child = tree.codes[path_blocks[path_row], lane]
                best_child = child if paths[path_row, COST, lane] == min_cost else best_child
                block = tree.strings[child, CHILDREN]
                beam[count, BLOCK], beam[count, ROW], beam[count, LANE] = block, path_row, lane
                count += block != NONE
        if min_cost - allowance <= best_cost:
            best_cost, code, length = min_cost - allowance, best_child, pixel + 1 - start
        first_row = MAX_BLOCKS - first_row
        count = prune_beam(scratch, count, min_cost, limit - min_cost)
        if not count:
            break
    return code, length


@Kernel
def parse_lzw(
    region: LzwRegion,
    targets: LzwTargets,
    centers: Floats2D,
    transparent: int,
    rd_lambda: float,
    tree: LzwTree,
    scratch: LzwScratch,
    codes: Shorts,
) -> int:
    """Write the codes of `region` to `codes` (2 N,) for `pack_codes`, and return their count.

    `centers` is (K + 1, 4), with `EMPTY_LANE` for the `transparent` symbol, which is `NONE` if the
    palette is full. Block `MAX_CODES` + n of `tree` holds the candidate first symbols for a pixel
    whose nearest entry is n. `rd_lambda` is in weighted squared error per bit.
    """
    strings, row_errors, string = tree.strings, scratch.row_errors, scratch.string
    width, lambda32 = len(row_errors), np.float32(rd_lambda)
    previous_error = older_error = NO_ERROR
    pixel = x = count = first_symbol = 0
    next_code, previous_code, mean_length = MAX_CODES, NONE, np.float32(4)
    while pixel < len(region.required):
        if next_code == MAX_CODES:
            for symbol in range(CLEAR_CODE):
                strings[symbol, CHILDREN], strings[symbol, SYMBOL] = NONE, symbol
            codes[count] = CLEAR_CODE
            count, next_code, previous_code = count + 1, FIRST_STRING, NONE
        # A decoder completes each new string with the first symbol of the next code. That code may
        # be the new string itself, which then ends as it starts.
        adds_string = previous_code != NONE and next_code < MAX_CODES
        is_provisional = adds_string and add_string(
            tree, centers, next_code, previous_code, first_symbol
        )
        pixel_credit = lambda32 * PIXEL_BITS / np.sqrt(mean_length)
        code, length = find_best_string(
            region,
            targets,
            centers,
            transparent,
            pixel,
            previous_error,
            lambda32,
            pixel_credit,
            tree,
            scratch,
        )
        node = code
        for offset in range(length - 1, -1, -1):
            string[offset], node = strings[node, SYMBOL], strings[node, PARENT]
        if is_provisional:
            remove_last_child(tree, previous_code)
        if adds_string:
            add_string(tree, centers, next_code, previous_code, string[0])
            next_code += 1
        codes[count] = code
        count, previous_code, first_symbol = count + 1, code, string[0]
        capped_length = np.float32(min(length, MAX_AVERAGED_LENGTH))
        mean_length += LENGTH_SMOOTHING * (capped_length - mean_length)

        for offset in range(length):
            if string[offset] != transparent:
                region.canvas[pixel] = string[offset]
            error = NO_ERROR
            if region.required[pixel] == UNCONSTRAINED:
                index = np.uint32(region.target_indices[pixel])
                above_gain, left_gain = compute_gains(targets.smoothness[index], lambda32)
                point, above = get_point(targets, index), get_row_error(row_errors, x)
                target = add_scaled_error(point, (above_gain, ZERO), above)
                adjusted = add_scaled_error(target, (left_gain, ZERO), previous_error)
                p, q, r, _ = subtract_center(adjusted, centers, region.canvas[pixel])
                error = clamp_error(p), clamp_error(q), clamp_error(r), ZERO
            for axis in range(3):  # completes the error below the previous pixel
                diagonal = DIAGONAL_WEIGHT * (older_error[axis] + error[axis])
                row_errors[(x or width) - 1, axis] = diagonal + BELOW_WEIGHT * previous_error[axis]
            older_error, previous_error = previous_error, error
            pixel, x = pixel + 1, x + 1 if x + 1 < width else 0
    return count
