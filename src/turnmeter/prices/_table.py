"""Which entry of the `genai-prices` table a model's name means, and whether that is known or only a guess.

The name tells the seller. A bare name is its maker's, `vendor.model` is Bedrock's, and `model@date` is Vertex's. A
prefix is that seller's if the table knows it. Otherwise the maker's price stands in, as a guess.
"""

import re
from collections.abc import Callable
from functools import lru_cache, partial

from genai_prices import UpdatePrices
from genai_prices.data_snapshot import DataSnapshot, find_provider_by_id, get_snapshot, set_custom_snapshot
from genai_prices.types import ModelInfo, Provider

from ._listing import Listing
from ._names import plain_spelling

_LOCAL_RUNNER = re.compile(r"ollama(_chat)?|(hosted_)?vllm|lm[-_]?studio|llama[-_.]?cpp|llamafile")
_OLLAMA_TAG = re.compile(r":[\d.]+b\b")  # the size, as in `deepseek-r1:14b`
_BEDROCK_VENDOR = re.compile(r"(?:[a-z-]+\.)?[a-z][a-z\d]*[a-z]\.(?=[a-z])")  # after an optional region
# Bedrock prices each region apart, and the table has the US price. Claude alone costs the same in all but GovCloud.
_REGION_WITH_ITS_OWN_PRICE = re.compile(r"us-gov\.|(?:eu|apac|ca|jp|au|in)\.(?!anthropic\.)")
# Their makers publish these for others to host, so the maker's entry does not tell what a host asks.
_OPEN_WEIGHTS = {"openai": "gpt-oss", "google": "gemma"}
# Azure sells these makers' models at their list prices. It sets its own for the others, such as DeepSeek's.
_SAME_PRICE_ELSEWHERE = ("openai", "anthropic")
_EDITION = re.compile(
    r"""(?: [-@]\d{4}-?\d\d-?\d\d | -\d\d-\d\d(?:\d\d)? | [-@]\d{3,4}  # a date or a revision
          | -v\d+(?::\d+)? | (?:-\d+)?:\d+  # Bedrock's version
          | [-@](?:latest|default|preview|exp|customtools)
        ){1,4}$""",
    re.VERBOSE,
)

_WRONG_LETTER = "~"  # No model has this in its name, so an entry that still matches does not look at that place.

_LookUp = Callable[[str], Listing | None]
_remembered: tuple[DataSnapshot, _LookUp] | None = None


def look_up(model: str) -> Listing | None:
    """The model's listing in the table that is in force now. Answers are remembered until that is replaced."""
    global _remembered
    table, remembered = get_snapshot(), _remembered
    if remembered is None or remembered[0] is not table:
        remembered = table, lru_cache(maxsize=1024)(partial(_look_up, table))
        _remembered = remembered
    return remembered[1](model)


def fetch_table() -> None:
    """Download today's table, and put it in force for this process."""
    set_custom_snapshot(UpdatePrices().fetch())


def is_local(model: str) -> bool:
    """Whether the name is of a model that runs on its user's own machine, which no table has a price for."""
    name = plain_spelling(model)
    if _OLLAMA_TAG.search(name):
        return True
    prefix, slash, _ = name.partition("/")
    return bool(slash and _LOCAL_RUNNER.fullmatch(prefix))


def _look_up(table: DataSnapshot, model: str) -> Listing | None:
    if is_local(model):
        return None
    name = plain_spelling(model)
    prefix, slash, rest = name.partition("/")
    if not slash:
        return _by_name_alone(table, name, is_its_seller=True)
    if listing := _at(table, _seller_named(table, prefix), rest.removeprefix("models/")):
        return listing
    if listing := _at(table, _maker_of(table, name), name):  # Some ids are paths, such as `accounts/fireworks/...`.
        return listing
    last_part = name.rpartition("/")[2]
    return _by_name_alone(table, last_part, is_its_seller=False)


def _by_name_alone(table: DataSnapshot, name: str, *, is_its_seller: bool) -> Listing | None:
    vendor = _BEDROCK_VENDOR.match(name)
    if vendor:
        seller = find_provider_by_id(table.providers, "aws")
    elif "@" in name:
        seller = find_provider_by_id(table.providers, "google")
    else:
        seller = None
    if listing := _at(table, seller, name, is_its_seller=is_its_seller):
        return listing
    if listing := _at(table, _maker_of(table, name), name, is_its_seller=is_its_seller and "@" not in name):
        return listing
    if vendor:  # Bedrock's part of the table lacks the model.
        plain = name[vendor.end() :]
        return _at(table, _maker_of(table, plain), plain, is_its_seller=False)
    return None


def _seller_named(table: DataSnapshot, prefix: str) -> Provider | None:
    """The seller that a prefix names, whole or up to an underscore, as `azure_ai` does."""
    for seller in table.providers:
        if seller.id == prefix.replace("_", "-"):
            return seller
    found = find_provider_by_id(table.providers, prefix.partition("_")[0])
    # The table also finds a seller in the middle of a prefix, as in `my-openai-proxy`, which is someone else.
    first_word = re.split("[-_]", prefix)[0]
    return found if found is find_provider_by_id(table.providers, first_word) else None


def _maker_of(table: DataSnapshot, name: str) -> Provider | None:
    for seller in table.providers:
        if seller.model_match and seller.model_match.is_match(name):
            return seller
    return None


def _at(table: DataSnapshot, seller: Provider | None, name: str, *, is_its_seller: bool = True) -> Listing | None:
    if seller is None:
        return None
    entry = seller.find_model(name, all_providers=table.providers)
    if entry is None:
        return None
    # The table may answer from another seller's list, as for Azure from OpenAI's. That one's tiers need not hold.
    lister = _lister_of(entry, [seller, *table.providers])
    is_its_price = is_its_seller and _holds_at(seller, lister, entry)
    is_known = is_its_price and _is_the_entry_of(name, entry)
    return Listing(entry, is_known=is_known, has_tiers=lister is seller)


def _lister_of(entry: ModelInfo, sellers: list[Provider]) -> Provider:
    return next(seller for seller in sellers for listed in seller.models if listed is entry)


def _holds_at(seller: Provider, lister: Provider, entry: ModelInfo) -> bool:
    """Whether the seller asks the price that the lister's entry has."""
    family = _OPEN_WEIGHTS.get(lister.id)
    if family and entry.id.startswith(family):
        return False
    return lister is seller or lister.id in _SAME_PRICE_ELSEWHERE


def _is_the_entry_of(name: str, entry: ModelInfo) -> bool:
    if _REGION_WITH_ITS_OWN_PRICE.match(name):
        return False
    return not _is_a_namesakes(entry, name) and not _ignores_the_path(entry, name)


def _is_a_namesakes(entry: ModelInfo, name: str) -> bool:
    """Many entries match any name that starts with theirs, and so an unlisted sibling or successor too."""
    stem = _EDITION.sub("", name)
    return entry.is_match(stem[:-1] + _WRONG_LETTER)


def _ignores_the_path(entry: ModelInfo, name: str) -> bool:
    """Some entries match anywhere in a name, and so also after a gateway or a region, which may change the price."""
    return "/" in name and entry.is_match(_WRONG_LETTER + name[1:])
