"""A minimal HEIF container (ISO 23008-12) for one HEVC image.

libheif cannot be used here: it writes only streams that it encoded, and accepts no QP map.
"""

import struct

from rollick.problems.codec.hevc import START_CODE, get_coded_size
from rollick.problems.codec.task import ImageSize

VPS, SPS, PPS = 32, 33, 34  # NAL unit types of the parameter sets; slices have lower types
ESSENTIAL_FLAG = 0x80  # marks an item property that a reader must not ignore
IMAGE_ITEM_ID, EXIF_ITEM_ID = 1, 2


def create_heic_file(stream: bytes, size: ImageSize, exif: bytes = b"") -> bytes:
    """Wrap an HEVC stream in a HEIF container.

    Args:
        stream: An Annex B stream from `hevc.encode_image`.
        size: The display size, which excludes the encoder's padding.
        exif: EXIF data, starting at its TIFF header.

    Returns:
        The contents of a .heic file.
    """
    parameter_sets, slices = {}, []
    for padded_unit in stream.split(START_CODE)[1:]:
        unit = padded_unit.rstrip(b"\0")
        unit_type = unit[0] >> 1
        if unit_type >= VPS:
            parameter_sets[unit_type] = unit
        else:
            slices.append(struct.pack(">I", len(unit)) + unit)
    items = {b"hvc1": b"".join(slices)}
    if exif:
        items[b"Exif"] = bytes(4) + exif
    file_type = _pack_box(b"ftyp", b"heic", bytes(4), b"mif1heic")
    properties = _pack_item_properties(parameter_sets, size)
    # The length of the meta box does not depend on the offsets in it.
    data_offset = len(file_type + _pack_meta(items, properties, 0) + _pack_box(b"mdat"))
    meta = _pack_meta(items, properties, data_offset)
    return file_type + meta + _pack_box(b"mdat", *items.values())


def _pack_meta(items: dict[bytes, bytes], properties: bytes, data_offset: int) -> bytes:
    locations, entries = [], []
    for item_id, (item_type, data) in enumerate(items.items(), IMAGE_ITEM_ID):
        locations.append(struct.pack(">HHHII", item_id, 0, 1, data_offset, len(data)))
        entry = struct.pack(">HH", item_id, 0) + item_type + b"\0"
        entries.append(_pack_full_box(b"infe", entry, version=2))
        data_offset += len(data)
    item_count = struct.pack(">H", len(items))
    exif_reference = _pack_box(b"cdsc", struct.pack(">3H", EXIF_ITEM_ID, 1, IMAGE_ITEM_ID))
    return _pack_full_box(
        b"meta",
        _pack_full_box(b"hdlr", bytes(4), b"pict", bytes(13)),
        _pack_full_box(b"pitm", struct.pack(">H", IMAGE_ITEM_ID)),
        _pack_full_box(b"iloc", b"\x44\0", item_count, *locations),
        _pack_full_box(b"iinf", item_count, *entries),
        _pack_full_box(b"iref", exif_reference) if b"Exif" in items else b"",
        properties,
    )


def _pack_item_properties(parameter_sets: dict[int, bytes], size: ImageSize) -> bytes:
    width, height = size
    coded_width, coded_height = coded_size = get_coded_size(size)
    color_description = struct.pack(">3HB", 1, 13, 6, 0x80)  # must match hevc.X265_PARAMETERS
    properties = [
        (_pack_box(b"hvcC", _pack_decoder_configuration(parameter_sets)), ESSENTIAL_FLAG),
        (_pack_full_box(b"ispe", struct.pack(">II", *coded_size)), 0),
        (_pack_box(b"colr", b"nclx", color_description), 0),
    ]
    if size != coded_size:
        # The clean aperture is four fractions: width, height, and the offsets of the center.
        aperture = width, 1, height, 1, width - coded_width, 2, height - coded_height, 2
        properties.append((_pack_box(b"clap", struct.pack(">8i", *aperture)), ESSENTIAL_FLAG))
    associations = bytes(index | flag for index, (_, flag) in enumerate(properties, 1))
    association_header = struct.pack(">IHB", 1, IMAGE_ITEM_ID, len(associations))
    return _pack_box(
        b"iprp",
        _pack_box(b"ipco", *(box for box, _ in properties)),
        _pack_full_box(b"ipma", association_header, associations),
    )


def _pack_decoder_configuration(parameter_sets: dict[int, bytes]) -> bytes:
    """ISO 14496-15, 8.3.3, for 8-bit 4:2:0 with four-byte NAL unit lengths."""
    unescaped_sps = parameter_sets[SPS].replace(b"\0\0\3", b"\0\0")
    profile_tier_level = unescaped_sps[3:15]
    record = b"\1" + profile_tier_level + bytes.fromhex("f000fcfdf8f800000f03")
    for unit_type in VPS, SPS, PPS:
        unit = parameter_sets[unit_type]
        record += struct.pack(">BHH", 0x80 | unit_type, 1, len(unit)) + unit
    return record


def _pack_box(box_type: bytes, *contents: bytes) -> bytes:
    return struct.pack(">I", 8 + sum(map(len, contents))) + box_type + b"".join(contents)


def _pack_full_box(box_type: bytes, *contents: bytes, version: int = 0) -> bytes:
    return _pack_box(box_type, bytes([version, 0, 0, 0]), *contents)
