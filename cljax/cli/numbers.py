"""Options that list whole numbers."""

from cljax.errors import InputError


def parse_numbers(flag: str, text: str | None) -> tuple[int, ...] | None:
    """Reads a list such as 1,3,4. An option that was not given stays None."""
    if not text:
        return None
    try:
        return tuple(int(number) for number in text.split(","))
    except ValueError:
        raise InputError(f"Cannot read {flag} {text}. Write it as in 1,3,4.") from None
