"""Seeded texts that are hard for a tokenizer, and what Hugging Face's makes of them."""
import random

import regex
from tokenizers import Tokenizer

WORDS = ("the The THE ranks agree gradient training ing sing unaffable don't I'M we'll they've it's 'S do not x "
         "na\u00efve caf\u00e9 cafe\u0301 \u0130stanbul \u039f\u0394\u039f\u03a3 "
         "Stra\u00dfe '\u017f \u0416\u0443\u043a "
         "\u65e5\u672c\u8a9e \ud55c\uad6d\uc5b4 \u1112\u1161\u11ab \uac00\u11a7 \u0939\u093f\u0902\u0926\u0940 \u0958 "
         "\u0645\u0631\u062d\u0628\u0627 \ufb01 \u212b \u2167 \u00bd \u00b2 3.14 1234567 $7 ... --> ## ##s ? ! , . ' "
         "\U0001f642 \U0001f468\u200d\U0001f469\u200d\U0001f467 \u2764\ufe0f "
         "\U0001fae8 \U0001f1e9\U0001f1ea").split(" ")
SPACES = [" "] * 12 + ["", "", "  ", "     ", "\r\n", "\n\n", " \n ",
                       *"\t\n\r\v\f\x1c\x85\xa0\u1680\u180e\u2009\u200b\u2028\u3000"]
CONTROLS = [*map(chr, range(32)), *"\x7f\x80\x9f\xad\u200d\u202e\ufeff\ufffd\ue000\uffff\U0010ffff\u0378"]
EVERY = "".join(chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000)
# Thinned where thousands of characters are alike.
ASSIGNED = regex.findall(r"[^\p{Cn}\p{Co}\p{Han}\p{Hangul}\p{Tangut}]", EVERY) + regex.findall(r"\p{L}", EVERY)[::40]
MARKS = regex.findall(r"\p{M}", EVERY)


def part(draw, added, longest):
    kind = draw.random()
    if kind < 0.5:
        return draw.choice(WORDS)
    if kind < 0.7:
        first = draw.randrange(len(ASSIGNED))
        return "".join(draw.choices(ASSIGNED[first:first + 60], k=draw.randint(1, 6)))
    if kind < 0.77:
        letter = draw.choice("aeoAs\u03b1")
        marks = draw.choice([MARKS[:112], MARKS])
        return letter + "".join(draw.choices(marks, k=draw.choice([1, 2, 3, 20])))
    if kind < 0.82:
        return draw.choice(CONTROLS)
    if kind < 0.88:
        return "".join(chr(draw.randrange(32, 127)) for _ in range(draw.randint(1, 12)))
    if kind < 0.98:
        return draw.choice(added)[:draw.choice([None, None, None, -1])]
    return draw.choice(WORDS + SPACES) * draw.randint(2, longest)


def generate(count, added, seed, most_parts=30, longest=300):
    draw = random.Random(seed)
    return [draw.choice(["", *SPACES]) + "".join(part(draw, added, longest) + draw.choice(SPACES)
                                                 for _ in range(draw.randrange(most_parts))) for _ in range(count)]


def cases(tokenizer, count, seed, **sizes):
    """Every fifth case is a pair, cut to a random length. Ids count from 0."""
    tokenizer = Tokenizer.from_str(tokenizer.to_str())
    tokenizer.no_padding()
    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    texts, draw = ["", *generate(count - 1, added, seed, **sizes)], random.Random(seed)
    for index, text in enumerate(texts):
        case = {"text": text}
        tokenizer.no_truncation()
        if index % 5 == 4:
            case.update(pair=texts[index - 1], max_length=draw.randint(6, 200), side=draw.choice(["left", "right"]))
            tokenizer.enable_truncation(case["max_length"], direction=case["side"])
        encoding = tokenizer.encode(text, case.get("pair"))
        case.update(ids=encoding.ids, decoded=tokenizer.decode(encoding.ids, False),
                    plain=tokenizer.decode(encoding.ids))
        yield case | ({"type_ids": encoding.type_ids} if "pair" in case else {})
