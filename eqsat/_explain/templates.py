"""The templates beside this file. They escape every value, so that a user's names stay text."""

from decimal import Decimal
from functools import cache

import jinja2
from rich.filesize import decimal


def rendered(template: str, /, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("eqsat._explain", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        bytes=lambda count: decimal(count, separator="\N{NO-BREAK SPACE}"),
        count="{:,}".format,
        us=lambda us: _microseconds(f"{us:,.2f}"),
        more_us=lambda us: _microseconds(f"{us:+,.2f}"),
        term=lambda units, decimals: _microseconds(f"{Decimal(units).scaleb(-decimals):+,f}"),
        share=lambda part, whole: 100 * part / whole if whole else 0,
    )
    return environment


def _microseconds(number: str) -> str:
    return number.replace("-", "\N{MINUS SIGN}") + "\N{NO-BREAK SPACE}µs"
