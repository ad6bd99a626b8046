"""Small kernels with known results, and each fault that the executor must report."""

import numpy as np
import pytest

from emulator.ptx.parse import Unsupported
from emulator.ptx.program import KernelFault, Program

LANES = np.arange(32)
KERNEL = """.entry k(.param .u64 out) {{
.shared .align 16 .b8 cells[4096];
ld.param.u64 %rd1, [out]; mov.u32 %r1, %tid.x; mul.wide.u32 %rd2, %r1, 8; add.s64 %rd3, %rd1, %rd2;
mov.u32 %r2, cells; and.b32 %r3, %r1, 3; setp.lt.u32 %p1, %r1, 8; mov.u32 %r9, 0;
{}
cvt.u64.u32 %rd9, %r9; st.global.u64 [%rd3], %rd9; ret;
}}"""


def run(body, threads=32, blocks=1):
    """`body` leaves its result in %r9."""
    out = np.zeros(threads, np.int64)
    start = out.ctypes.data
    arrays = [(start, start + out.nbytes, start)]
    counters = Program(KERNEL.format(body)).launch(blocks, threads, [start], arrays, 0, True, True)
    return out, counters[0]


@pytest.mark.parametrize(("body", "expected"), [
    ("shfl.sync.down.b32 %r9|%p2, %r1, 5, 31, -1;", np.where(LANES < 27, LANES + 5, LANES)),
    ("shfl.sync.up.b32 %r9, %r1, 2, 0x1800, -1;", np.where(LANES % 8 >= 2, LANES - 2, LANES)),
    ("shfl.sync.bfly.b32 %r1, %r1, 9, 31, -1; mov.b32 %r9, %r1;", LANES ^ 9),
    ("shfl.sync.idx.b32 %r9, %r1, 3, 0x181f, -1;", LANES // 8 * 8 + 3),
    ("vote.sync.ballot.b32 %r9, %p1, -1;", 255),
    ("vote.sync.all.pred %p2, %p1, -1; selp.u32 %r9, 1, 2, %p2;", 2),
    ("match.any.sync.b32 %r9, %r3, -1;", 0x11111111 << LANES % 4),
    ("mov.u32 %r9, %lanemask_lt;", 2**LANES - 1),
    ("redux.sync.add.s32 %r9, %r1, -1;", 496),
    ("@%p1 bra A; activemask.b32 %r9; A:", np.where(LANES < 8, 0, 0xFFFFFF00)),
    ("@%p1 bra B; A: activemask.b32 %r9; bra C; B: bra A; C:", 0xFFFFFFFF),
    ("prmt.b32 %r9, 0x33221180, 0x77665544, 0x8731;", 0xFF773311),
    ("bfe.s32 %r9, 0xF80, 7, 5;", 0xFFFFFFFF),
    ("bfi.b32 %r9, 0xFF, 1, 4, 4;", 0xF1),
    ("popc.b64 %r4, -1; clz.b32 %r5, 1; add.s32 %r9, %r4, %r5;", 95),
    ("shr.s32 %r4, -8, 40; shl.b32 %r5, 1, 32; add.s32 %r9, %r4, %r5;", 0xFFFFFFFF),
    ("div.s32 %r4, -7, 2; rem.s32 %r5, -7, 2; mul.lo.s32 %r9, %r4, %r5;", 3),
    ("mul.hi.s64 %rd4, -3, 0x4000000000000000; mov.b64 {%r4, %r9}, %rd4;", 0xFFFFFFFF),
    ("cvt.rzi.s32.f32 %r9, 0f7F000000;", 0x7FFFFFFF),
    ("div.rn.f32 %r9, 0f00000000, 0f00000000;", 0x7FFFFFFF),
    ("min.f32 %r9, 0f00000000, 0f80000000;", 0x80000000),
    ("ld.shared.v4.u32 {%r4, %r5, %r6, %r9}, [%r2];", 0x55555555),
    ("st.global.u64 [%rd3], 7; atom.global.cas.b32 %r4, [%rd3], 7, 5; red.add.u32 [%rd3], %r4;"
     "atom.exch.b32 %r9, [%rd3], 0;", 12),
    ("@%p1 bra A; bra B; A: shl.b32 %r4, %r1, 2; add.s32 %r4, %r4, %r2; st.shared.u32 [%r4], %r1;"
     "B: bar.warp.sync -1; cvta.shared.u64 %rd4, cells; ld.u32 %r9, [%rd4+20];", 5),
    ("ld.shared.u32 %r9, [%r2]; bar.warp.sync -1; setp.eq.u32 %p2, %r1, 9;"
     "@%p2 st.shared.u32 [%r2], 1;", 0x55555555),
])  # fmt: skip
def test_results(body, expected):
    assert (run(body)[0] == expected).all()


@pytest.mark.parametrize(("body", "message"), [
    ("ld.global.u32 %r9, [%rd3+2];", "misaligned"),
    ("ld.global.u32 %r9, [%rd3+512];", "global access is outside"),
    ("ld.shared.u8 %r9, [%r2+4096];", "shared access is outside"),
    ("@%p1 bra A; bar.sync 0; A:", "only some threads"),
    ("@%p1 bra A; bar.sync 0; bra B; A: bar.sync 0; B:", "only some threads"),
    ("st.shared.u32 [%r2], %r1;", "race"),
    ("ld.shared.u32 %r9, [%r2]; red.shared.add.u32 [%r2], 1;", "race"),
    ("mul.lo.s32 %r4, %r3, 4; add.s32 %r4, %r4, %r2; ld.shared.u32 %r9, [%r4]; bar.warp.sync -1;"
     "setp.eq.u32 %p2, %r1, 0; @%p2 st.shared.u32 [%r2], 1;", "race"),
    ("div.u32 %r9, 1, %r3;", "divided by zero"),
    ("add.f32 %r9, %r1, %r1;", "unknown instruction"),
    ("mov.u32 %r9, %smid;", "unknown operand"),
])  # fmt: skip
def test_faults(body, message):
    with pytest.raises((KernelFault, Unsupported), match=message):
        run(body, 64)


def test_blocks_race_whatever_their_barriers():
    with pytest.raises(KernelFault, match="race"):
        run("bar.sync 0;", blocks=2)


def test_counters():
    _, counters = run(
        "mad.lo.s32 %r4, %r1, 8, %r2; red.shared.add.u32 [%r4], 1; atom.add.u64 %rd4, [%rd1], 0;"
        "bar.sync 0;"
    )
    names = "instructions", "bank_conflicts", "hottest_address", "new_sectors", "barriers"
    assert [counters[name] for name in names] == [15, 1, 32, 8, 1]
