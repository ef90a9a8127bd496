import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import traffic

PROGRAM = """HloModule example

%take (stack: f32[8,100], at: s32[]) -> f32[1,100] {
  %stack = f32[8,100]{1,0} parameter(0)
  %at = s32[] parameter(1)
  ROOT %row = f32[1,100]{1,0} dynamic-slice(%stack, %at, %at), dynamic_slice_sizes={1,100}
}

%put (stack.1: f32[8,100], row.1: f32[1,100], at.1: s32[]) -> f32[8,100] {
  %stack.1 = f32[8,100]{1,0} parameter(0)
  %row.1 = f32[1,100]{1,0} parameter(1)
  %at.1 = s32[] parameter(2)
  ROOT %new = f32[8,100]{1,0} dynamic-update-slice(%stack.1, %row.1, %at.1, %at.1)
}

%body (carry: (f32[8,100], s32[])) -> (f32[8,100], s32[]) {
  %carry = (f32[8,100]{1,0}, s32[]) parameter(0)
  %all = f32[8,100]{1,0} get-tuple-element(%carry), index=0
  %i = s32[] get-tuple-element(%carry), index=1
  %read = f32[1,100]{1,0} fusion(%all, %i), kind=kLoop, calls=%take, metadata={op_name="f/take"}
  %write = ((f32[8,100], f32[1,100]), f32[8,100], u32[]) fusion-start(%all, %read, %i), calls=%put
  %written = f32[8,100]{1,0} fusion-done(%write)
  ROOT %next = (f32[8,100]{1,0}, s32[]) tuple(%written, %i)
}

ENTRY %main (x: bf16[10,20], start: (f32[8,100], s32[])) -> (f32[8,100], s32[]) {
  %x = bf16[10,20]{1,0} parameter(0)
  %start = (f32[8,100]{1,0}, s32[]) parameter(1)
  %library = (pred[10,10]{1,0}, u8[4096]{0}) custom-call(%x, /*index=1*/%x)
  ROOT %loop = (f32[8,100], s32[]) while(%start), body=%body, config={"known_trip_count":{"n":"8"}}
}
"""


def test_slices_loops_and_workspaces_count_by_what_is_touched():
    found = traffic.kernels(PROGRAM)
    assert {kernel.name: (kernel.launches, kernel.moved_bytes) for kernel in found} == {
        "library": (1, 100 + 2 * 400),
        "read": (8, 8 * (400 + 4 + 400)),
        "write": (8, 8 * (400 + 4 + 400)),
    }
    assert found[1][1:3] == ("f32[1,100]", "f/take")


def test_only_kernels_in_a_loop_of_unknown_length_repeat():
    assert not any(kernel.repeats for kernel in traffic.kernels(PROGRAM))
    found = traffic.kernels(PROGRAM.replace("known_trip_count", "other"))
    assert [(kernel.launches, kernel.repeats) for kernel in found] == [(1, False), *[(1, True)] * 2]


def test_it_reads_what_this_xla_prints():
    x = np.ones((30, 50), np.float32)
    text = jax.jit(lambda x, y: jnp.sin(x) + y).lower(x, x).compile().as_text()
    assert sum(kernel.moved_bytes for kernel in traffic.kernels(text)) == 3 * x.nbytes
