"""A concept as a noun phrase that any sentence can take."""

import re
import unicodedata

_HAS_ARTICLE = re.compile(r"(?:an?|the) \w", re.IGNORECASE)
_NO_ARTICLE = re.compile(
    # Plurals, but not singulars that end in s.
    r"(?!(?:alias|atlas|bias|canvas|gas|lens|series|species)$).{2,}(?<![sui])s"
    r"|.*(?:people|children|women|-men|mice|teeth|feet|geese)|men|data|media|criteria|bacteria|phenomena"
    r"|menus|gurus|emojis|wikis|taxis"
    # Nouns that cannot be counted.
    r"|.{3,}ware|(?!(?:business|witness|harness|illness)$).{3,}ness"
    r"|advice|bandwidth|equipment|evidence|feedback|furniture|information|intelligence|knowledge|luggage|money|music"
    r"|content|electricity|homework|news|research|water|spam|storage|traffic|weather"
)
_PLURAL_INITIALS = re.compile(r"[A-Z][A-Z0-9]+s")
_PREPOSITION = re.compile(r" (?:of|in|on|for|to) ")

_VOWEL_SOUND = re.compile(r"[aeiou]|h(?:our|onest|onou?r|eir)|x[^aeiouy]|yt")
_VOWEL_AS_CONSONANT = re.compile(
    r"e[uw]|onc?e(?![ir])|onesie|oui|uk|unan(?=i)|uni(?![dmn]|r[or])|u(?!ber)[bcfgrstv][aeiou]"
)
_SPELLED_OUT = re.compile(
    r"[A-Za-z](?![A-Za-z])"  # X-ray, U-boat
    r"|[a-z](?=[A-Z]{2})"  # mRNA
    r"|[B-DF-HJ-NP-TV-XZb-df-hj-np-tv-xz]+s?(?![A-Za-z])"  # MP3, sms
    r"|(?:[A-Z]{2}|U[A-Z]{2}|[B-DF-HJ-NP-TV-Z]{2}[A-Z]|LED|SUV|SEO|SOS|FAQ|HIV|UUID)(?![A-Za-z])"  # AI, URL, FBI
    r"|[FHLMNRX][B-DF-HJKMNPQSTV-XZ][A-Z]"  # RFID, since no word begins so
)
_LETTERS_WITH_VOWEL_SOUND = "aefhilmnorsx"


def with_article(concept: str) -> str:
    """With "a" or "an" by its sound. What takes neither, such as a plural or a Chinese word, stands in quotes."""
    if _HAS_ARTICLE.match(concept):
        return concept
    spelling = unicodedata.normalize("NFKD", concept).lstrip("#@.'\"‘“(")
    if not re.match(r"[A-Za-z0-9]", spelling) or _takes_no_article(concept):
        return f'"{concept}"'
    return f"{'an' if _starts_with_vowel_sound(spelling) else 'a'} {concept}"


def _takes_no_article(concept: str) -> bool:
    head = _PREPOSITION.split(concept)[0].split()[-1]  # "bird" in "bird of passage".
    if _PLURAL_INITIALS.fullmatch(head):
        return True
    return not head[-1].isupper() and bool(_NO_ARTICLE.fullmatch(head.lower()))


def _starts_with_vowel_sound(spelling: str) -> bool:
    if digits := re.match(r"\d+", spelling):  # Eight, eleven and eighteen, also in thousands and years.
        return digits[0].startswith("8") or (digits[0][:2] in ("11", "18") and len(digits[0]) in (2, 4, 5))
    if _SPELLED_OUT.match(spelling):
        return spelling[0].lower() in _LETTERS_WITH_VOWEL_SOUND
    return bool(_VOWEL_SOUND.match(spelling.lower())) and not _VOWEL_AS_CONSONANT.match(spelling.lower())
