"""Refuse a flag that is given twice, where the parser would keep only its last value."""

import copy
from typing import Any


def refuse_repeats(command: Any, ctx: Any, args: list[str]) -> None:
    parser = command.make_parser(ctx)
    single = [each for each in command.params if each.param_type_name == "option" and not each.multiple]
    for option in map(copy.copy, single):
        option.multiple = True
        option.add_to_parser(parser, ctx)
    given = parser.parse_args(list(args))[0]
    for option in single:
        values = given.get(option.name)
        if isinstance(values, list) and len(set(values)) > 1:
            flag = max(option.opts, key=len)
            if option.is_flag:
                ctx.fail(f"{flag} and {option.secondary_opts[0]} contradict each other; give one.")
            remedy = "list them in one, with commas" if "," in option.metavar else "give it once"
            ctx.fail(f"{flag} is given as {' and as '.join(map(ascii, dict.fromkeys(values)))}; {remedy}.")
