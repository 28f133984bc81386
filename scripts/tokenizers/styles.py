"""Small tokenizers in the styles of published ones, which between them use every part that ddp-lua reads."""
import json

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as N
from tokenizers import pre_tokenizers as P

LLAMA3 = (r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
          r"|\s+(?!\S)|\s+")
GPT4O = (r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
         r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
         r"|\p{N}{1,3}| ?[\p{P}\p{S}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+")
BYTES = P.ByteLevel(add_prefix_space=False, use_regex=False)
FLAGGED = [
    AddedToken("<mask>", lstrip=True, special=True),
    AddedToken("<r>", rstrip=True, normalized=False),
    AddedToken("<Both>", lstrip=True, rstrip=True, normalized=True),
    AddedToken("ing", single_word=True),
    AddedToken("<r>s", normalized=False),
    AddedToken("    ", normalized=True),
]


def split(pattern, behavior="isolated", invert=False):
    return P.Split(Regex(pattern), behavior, invert)


def around(kind, sep, cls):
    return lambda id_of: kind((sep, id_of(sep)), (cls, id_of(cls)))


def template(single, pair, *names):
    return lambda id_of: processors.Sequence(
        [processors.ByteLevel(), processors.TemplateProcessing(single, pair, [(name, id_of(name)) for name in names])])


def bpe(cutters, special, normalizer=None, processor=None, added=(), **options):
    trainer = dict(special_tokens=special, initial_alphabet=P.ByteLevel.alphabet())
    return (models.BPE(**options), trainers.BpeTrainer, trainer, normalizer, cutters, processor, decoders.ByteLevel(),
            added)


def wordpiece(cutters, normalizer, processor, added=(), cleanup=True):
    trainer = dict(special_tokens=["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])
    return (models.WordPiece(unk_token="[UNK]"), trainers.WordPieceTrainer, trainer, normalizer, cutters, processor,
            decoders.WordPiece(cleanup=cleanup), added)


def recipes():
    begin, end = "<|begin_of_text|>", "<|end_of_text|>"
    return {
        "llama3": bpe([split(LLAMA3), BYTES], [begin, end, "<|eot_id|>"], ignore_merges=True,
                      processor=template(f"{begin} $A", f"{begin} $A {begin}:1 $B:1", begin)),
        "qwen2": bpe([split(LLAMA3.replace("{1,3}", "")), BYTES], ["<|endoftext|>", "<|im_end|>"], N.NFC()),
        "roberta": bpe([P.Digits(True), P.ByteLevel(add_prefix_space=True)], ["<s>", "<pad>", "</s>"], added=FLAGGED,
                       processor=around(processors.RobertaProcessing, "</s>", "<s>")),
        "falcon": bpe([P.Punctuation("contiguous"), P.ByteLevel(add_prefix_space=False), P.Digits(False),
                       split("[0-9][0-9][0-9]")], ["<|endoftext|>"], N.NFKC()),
        "gpt4o": bpe([split(r"(?=(\d{3})+(?!\d))"), split(GPT4O), BYTES], ["<|endoftext|>"]),
        "behaviors": bpe([P.Split(".", "merged_with_previous"), split(r"\s", "merged_with_next"),
                          split(r"[^(\s|[,!?])]+", "contiguous", True), split(r"\w\W$|^x", "removed"), BYTES], ["<s>"],
                         N.Sequence([N.Strip(), N.Replace(Regex(r"\t+"), " "), N.Prepend("_"), N.NFD()])),
        "bert": wordpiece([P.BertPreTokenizer()], N.BertNormalizer(),
                          template("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", "[CLS]", "[SEP]")),
        "wordpiece": wordpiece([P.WhitespaceSplit(), P.Whitespace()],
                               N.Sequence([N.Replace("\0", ""), N.NFKD(), N.Lowercase(), N.StripAccents()]),
                               around(processors.BertProcessing, "[SEP]", "[CLS]"), FLAGGED, cleanup=False),
    }


def train(texts, vocab_size, alphabet_size):
    """Yields the name and the tokenizer of each style."""
    for name, (model, trainer, options, normalizer, cutters, processor, decoder, added) in recipes().items():
        tokenizer = Tokenizer(model)
        tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = normalizer, P.Sequence(cutters), decoder
        limit = max(alphabet_size, len(options.get("initial_alphabet", ())))
        tokenizer.train_from_iterator(
            texts, trainer(vocab_size=vocab_size, limit_alphabet=limit, show_progress=False, **options))
        if name == "llama3":
            # Without the last merges, only ignore_merges finds the tokens that they made.
            stored = json.loads(tokenizer.to_str())
            del stored["model"]["merges"][len(stored["model"]["merges"]) // 2:]
            tokenizer = Tokenizer.from_str(json.dumps(stored))
        tokenizer.add_tokens(list(added))
        if processor:
            tokenizer.post_processor = processor(tokenizer.token_to_id)
        yield name, tokenizer
