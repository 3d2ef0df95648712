"""A measured figure beside its target. It is printed, since no test depends on time."""


def report(what, value, at_least=None, at_most=None):
    is_met = value >= at_least if at_most is None else value <= at_most
    bound = f"at least {at_least}" if at_most is None else f"at most {at_most}"
    print(f"\nTARGET {'met' if is_met else 'missed'}: {what}: {value:.3g}, for {bound}")
