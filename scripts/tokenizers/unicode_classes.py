"""Writes lua/ddp/models/tokenizer/unicode_classes.lua, by asking Hugging Face's tokenizers about every character.

It needs the packages tokenizers and regex, and a Python whose Unicode is no newer than PCRE2's: 3.11 for Debian 12.
"""
import pathlib
import textwrap
import unicodedata

import regex
from tokenizers import Regex, normalizers, pre_tokenizers

TARGET = pathlib.Path(__file__).parents[2] / "lua/ddp/models/tokenizer/unicode_classes.lua"
ALL = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
ASSIGNED = regex.findall(r"\P{Cn}", "".join(ALL))
NEWER = [c for c in ASSIGNED if unicodedata.category(c) == "Cn"]
CATEGORIES = "Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So".split()
NFD, NFKD = normalizers.NFD().normalize_str, normalizers.NFKD().normalize_str
SPACE_CHINESE = normalizers.BertNormalizer(False, True, False, False).normalize_str


def entry(name, characters, indent="  "):
    ranges = []
    for code in map(ord, characters):
        if ranges and ranges[-1][1] == code - 1:
            ranges[-1][1] = code
        else:
            ranges.append([code, code])
    text = " ".join(f"{first:X}-{last:X}" if first < last else f"{first:X}" for first, last in ranges)
    if len(text) < 100:
        return f'{indent}{name} = "{text}",\n' if text else ""
    lines = textwrap.indent(textwrap.fill(text, 118 - len(indent), break_on_hyphens=False), indent + "  ")
    return f"{indent}{name} = [[\n{lines}\n{indent}]],\n"


def removed_by(normalizer):
    return [c for c in ASSIGNED if normalizer.normalize_str(c) == ""]


def isolated_by(splitter, characters):
    return [c for c in characters if len(splitter.pre_tokenize_str(f"a{c}a")) == 3]


def never_normalized():
    later_parts = {part for c in ASSIGNED for part in NFD(c)[1:]}
    candidates = regex.findall(r"[\P{NFKC_QC=Y}\P{NFKD_QC=Y}\P{ccc=0}\u11A7]", "".join(ASSIGNED))
    # These two marks are out of order, and change places only if no starter lies between them.
    return [c for c in candidates if c not in later_parts and NFKD(f"\u0345{c}\u0334") == f"\u0345{c}\u0334"]


def newer_capitals():
    lower = normalizers.Lowercase().normalize_str
    pairs = " ".join(f"{c}={lower(c)}" for c in NEWER if lower(c) != c)
    return f"  newer_capitals = [[\n{textwrap.indent(textwrap.fill(pairs, 46), '    ')}\n  ]],\n"


def newer(category):
    splitter = pre_tokenizers.Split(Regex(rf"\p{{{category}}}"), "removed")
    return entry(category, [c for c in NEWER if not splitter.pre_tokenize_str(c)], "    ")


TARGET.write_text(
    "--- Sets of characters, as ranges of hexadecimal codes. Each part of Hugging Face's tokenizers has the tables of\n"
    "--- another version of Unicode, and ids depend on them. Made by scripts/tokenizers/unicode_classes.py.\n"
    "return {\n"
    + entry("control", removed_by(normalizers.BertNormalizer(True, False, False, False)))
    + entry("chinese", [c for c in ALL if len(SPACE_CHINESE(c)) > 1])
    + entry("nonspacing_mark", removed_by(normalizers.BertNormalizer(False, False, True, False)))
    + entry("mark", removed_by(normalizers.StripAccents()))
    + entry("punctuation", isolated_by(pre_tokenizers.Punctuation(), ASSIGNED))
    + entry("newer_number", isolated_by(pre_tokenizers.Digits(True), NEWER))
    + entry("never_normalized", never_normalized())
    + "  --- These are written out, each with its small letter.\n"
    + newer_capitals()
    + f"  --- What their patterns count in each category, beyond Unicode {unicodedata.unidata_version}.\n"
    + "  newer = {\n" + "".join(map(newer, CATEGORIES)) + "  },\n}\n"
)
