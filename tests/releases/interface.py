"""Varlink interface descriptions, and whether calls and replies that fit one fit another."""

import re

SCALARS = {"int": (int,), "float": (int, float), "string": (str,), "bool": (bool,)}


def parse(description):
    """{name: {member: type}}. A method gives two: its name for its parameters, and NAME-> for its
    reply."""
    def members(text):
        return dict(re.findall(r"(\w+): *([^,\s]+)", text))

    found = {}
    for name, first, reply in re.findall(r"^(?:type|method|error) (\w+) ?\((.*?)\)"
                                         r"(?: -> (\(.*?)\))?",
                                         re.sub(r"#.*", "", description), re.M | re.S):
        found[name] = members(first)
        if reply:
            found[f"{name}->"] = members(reply)
    return found


def required_of_callers(interface):
    """The parameters that a call must have, with those in the types that they use."""
    names = [name for name in interface if f"{name}->" in interface]
    for name in names:
        names += [kind for kind in (re.search(r"\w+$", each)[0]
                                    for each in interface[name].values()) if kind in interface]
    return {(name, member) for name in names for member, kind in interface[name].items()
            if not kind.startswith("?")}


def assert_fits(value, kind, interface, where):
    """Members that the interface doesn't know are let through."""
    if kind.startswith("?"):
        if value is not None:
            assert_fits(value, kind[1:], interface, where)
    elif kind.startswith("["):
        index, item_kind = kind[1:].split("]", 1)
        assert isinstance(value, dict if index else list), f"{where} is {value!r}"
        for item in value.values() if index else value:
            assert_fits(item, item_kind, interface, f"{where}[]")
    elif kind in SCALARS:
        assert type(value) in SCALARS[kind], f"{where} is {value!r}, and no {kind}"
    else:
        assert isinstance(value, dict), f"{where} is {value!r}"
        for member, member_kind in interface[kind].items():
            assert_fits(value.get(member), member_kind, interface, f"{where}.{member}")
