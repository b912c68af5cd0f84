"""The terminal view of advice."""

from typing import TYPE_CHECKING

from ..output import print_line, print_table

if TYPE_CHECKING:
    from ...streams.analysis.advice import Advice, Association
    from ...streams.analysis.recipes import Recipe

_ASSOCIATION_HEADERS = ("posts", "lift", "95% interval", "correlation")


def print_advice(advice: Advice, *, show_all: bool) -> None:
    """Print the choices, phrases and notes of `advice`. `show_all` lists every choice instead of the best ones."""
    if advice.choices:
        _print_choices(advice, show_all)
        _print_phrases(advice)
    for note in advice.notes:
        print_line(note)


def _print_choices(advice: Advice, show_all: bool) -> None:
    if advice.recommended:
        lead = advice.recommended[0]
        print_line(f"The best choice is {lead.feature.replace('_', ' ')} {lead.level}, with a lift of {lead.lift:.2f}.")
        print_line()
    if choices := advice.choices if show_all else advice.recommended:
        print_table(
            f"{'All' if show_all else 'The best'} choices, from {advice.efforts:,} posts",
            ("feature", "choice", *_ASSOCIATION_HEADERS, "usual share", "clear"),
            (
                (
                    choice.feature.replace("_", " "),
                    choice.level,
                    *_format_association(choice),
                    f"{choice.prior:.0%}",
                    choice.clear,
                )
                for choice in choices
            ),
        )
    else:
        print_line(f"No hour, weekday, kind or call to action stands out in {advice.efforts:,} posts.")
    if advice.recipe:
        _print_recipe("The post to try", advice.recipe)
    if advice.category_recipe and show_all:
        _print_recipe("The most plausible top post by the category's habits (Equation 3.1)", advice.category_recipe)


def _print_recipe(title: str, recipe: Recipe) -> None:
    levels = [f"{name.replace('_', ' ')} {level}" for name, level in recipe.levels.items() if level != "no"]
    print_line(f"{title}: {', '.join([*levels, *(f'“{phrase}”' for phrase in recipe.phrases)])}.")
    print_line(f"Its lift is {recipe.lift:.2f}, and its chance of the top tenth {recipe.chance_of_top:.0%}.")
    print_line()


def _print_phrases(advice: Advice) -> None:
    for direction, phrases in (("more", advice.phrases), ("less", advice.phrases_to_avoid)):
        if phrases:
            rows = ((phrase.phrase, *_format_association(phrase)) for phrase in phrases)
            print_table(f"Phrases that go with {direction} feedback", ("phrase", *_ASSOCIATION_HEADERS), rows)
    if not advice.phrases and not advice.phrases_to_avoid:
        print_line(f"None of {advice.phrases_tested:,} phrases stands out.")


def _format_association(association: Association) -> tuple[object, ...]:
    interval = f"{association.low:.2f} to {association.high:.2f}"
    return association.efforts, f"×{association.lift:.2f}", interval, f"{association.correlation:.2f}"
