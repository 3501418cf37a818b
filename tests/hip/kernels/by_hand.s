// Written as rocBLAS's kernels are: no lines, no sizes, labels among the symbols, and no target in the metadata.
// Lane i adds in[i] and in[32 * i].
.text
.globl NAME
.p2align 8
.type NAME,@function
NAME:
  s_load_dwordx4 s[4:7], s[0:1], 0
  v_lshlrev_b32 v1, 2, v0
  v_lshlrev_b32 v2, 7, v0
  s_waitcnt lgkmcnt(0)
  global_load_dword v3, v1, s[4:5]
  global_load_dword v4, v2, s[4:5]
  s_getpc_b64 s[8:9]
  s_add_i32 s10, label_add, 4
  s_add_u32 s8, s8, s10
  s_addc_u32 s9, s9, 0
  s_swappc_b64 s[30:31], s[8:9]
  s_branch label_store
label_add:
  s_waitcnt vmcnt(0)
  v_add_f32 v3, v3, v4
  s_setpc_b64 s[30:31]
  .long 0xffffffff
label_store:
  global_store_dword v1, v3, s[6:7]
  s_endpgm

.rodata
.p2align 6
.amdhsa_kernel NAME
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_next_free_vgpr 8
  .amdhsa_next_free_sgpr 32
  .amdhsa_accum_offset 8
.end_amdhsa_kernel

.amdgpu_metadata
amdhsa.version: [1, 1]
amdhsa.kernels:
  - .name: NAME
    .symbol: NAME.kd
    .args:
      - {.name: in, .offset: 0, .size: 8, .value_kind: global_buffer}
      - {.name: out, .offset: 8, .size: 8, .value_kind: global_buffer}
    .group_segment_fixed_size: 0
    .private_segment_fixed_size: 0
    .kernarg_segment_size: 16
    .kernarg_segment_align: 8
    .max_flat_workgroup_size: 64
    .wavefront_size: 64
    .sgpr_count: 32
    .vgpr_count: 8
.end_amdgpu_metadata
