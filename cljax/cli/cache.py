"""`cljax cache`: what is kept on disk between runs."""

from dataclasses import dataclass

from cljax.errors import InputError


@dataclass(frozen=True)
class Options:
    """Shows what the cache holds, after dropping what was made from files that are gone."""

    clean: bool = False
    """Delete all that no running command needs. Runs and recordings are not touched."""


def run(options: Options) -> None:
    from rich.filesize import decimal

    from cljax.data import cache_space
    from cljax.files import cache_folder

    limit = cache_space.limit_bytes()
    try:
        before = len(cache_space.entries())
        cache_space.release()
        if options.clean:
            cache_space.drop(cache_space.entries())
        else:
            cache_space.tidy()
        held = cache_space.entries()
    except OSError as error:
        raise InputError(
            f"Cannot change the cache in {cache_folder()}: {error}. Allow it, or set CLJAX_CACHE."
        ) from error
    total = decimal(sum(entry.size_bytes for entry in held))
    print(f"{cache_folder()} holds {total}, and its bound is {limit / 1e9:g} GB.")
    for kind in sorted({entry.kind for entry in held}):
        sizes = [entry.size_bytes for entry in held if entry.kind == kind]
        print(f"  {kind:<12}{decimal(sum(sizes)):>12} in {_entries(len(sizes))}")
    if before > len(held):
        print(f"Deleted {_entries(before - len(held))}.")
    if options.clean and held:
        print("A running command needs what is left.")


def _entries(count: int) -> str:
    return "1 entry" if count == 1 else f"{count:,} entries"
