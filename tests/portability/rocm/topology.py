"""Describes a machine with one GPU to ROCr, in the files that the kernel's driver would have."""

from typing import NamedTuple


class Chip(NamedTuple):
    version: int
    compute_units: int
    wave_size: int
    dies: int
    shader_arrays: int


CHIPS = {
    "gfx942": Chip(90402, 304, 64, 8, 32),
    "gfx1100": Chip(110000, 96, 32, 1, 12),
    "gfx1103": Chip(110003, 12, 32, 1, 2),
    "gfx1200": Chip(120000, 32, 32, 1, 4),
}
_FIRST_SIMD = 0x80001000


def write(folder, architecture):
    def save(path, text="", **fields):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text + "".join(f"{k} {v}\n" for k, v in fields.items()))

    save("generation_id", "1\n")
    save("system_properties", platform_oem=0, platform_id=0, platform_rev=0)
    host = {"cpu_cores_count": 2, "simd_count": 0}
    for node, properties in enumerate((host, _gpu_properties(CHIPS[architecture]))):
        at = f"nodes/{node}"
        save(f"{at}/gpu_id", f"{2 * node}\n")
        save(f"{at}/name", "model\n")
        save(f"{at}/properties", mem_banks_count=1, io_links_count=1, **properties)
        save(f"{at}/mem_banks/0/properties", heap_type=node, size_in_bytes=8 << 30, width=64)
        save(
            f"{at}/io_links/0/properties",
            type=2,
            node_from=node,
            node_to=1 - node,
            weight=20,
            flags=1,
        )
    for level, kib in ((1, 32), (2, 4096)):
        cache = {"processor_id_low": _FIRST_SIMD, "level": level, "size": kib, "type": 9}
        cache |= {"cache_line_size": 128, "sibling_map": "1,0"}  # ROCr reads nothing after that
        save(f"nodes/1/caches/{level - 1}/properties", **cache)


def _gpu_properties(chip):
    cdna = chip.wave_size == 64
    simds = 4 if cdna else 2
    return {
        "gfx_target_version": chip.version,
        "vendor_id": 0x1002,
        "device_id": 0x7FFF,
        "location_id": 256,
        "drm_render_minor": 128,
        "unique_id": 1,
        "capability": 0x2280 | (0x4000000 if cdna else 0),  # the high bit is for SRAM with ECC
        "fw_version": 600,
        "max_engine_clk_fcompute": 2100,
        "num_xcc": chip.dies,
        "array_count": chip.shader_arrays,
        "simd_arrays_per_engine": 1 if cdna else 2,
        "cu_per_simd_array": -(-chip.compute_units // chip.shader_arrays),
        "simd_per_cu": simds,
        "simd_count": simds * chip.compute_units,
        "simd_id_base": _FIRST_SIMD,
        "wave_front_size": chip.wave_size,
        "max_waves_per_simd": 8 if cdna else 16,
        "max_slots_scratch_cu": 32,
        "lds_size_in_kb": 64,
        "caches_count": 2,
        "num_cp_queues": 24,
        "num_sdma_engines": 2,
        "num_sdma_queues_per_engine": 6,
    }
