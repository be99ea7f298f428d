"""What a user can do about each kind of break."""

import re

_REMEDIES = {
    r"it calls (print|.*\b(plt|pl|pyplot|logging|time|tqdm)\b)": (
        "It costs only its own time. A loop that calls it only in some rounds runs natively between those."
    ),
    r"it calls .*\b(solve_ivp|odeint|minimize\w*|least_squares|curve_fit|quad|fsolve|root\w*)$": (
        "The solver is plain Python, and the functions that it calls back are compiled by themselves."
    ),
    r"it calls |it needs \w+\.|is given a": (
        "Give the call a statement of its own, so that the work around it is compiled."
    ),
    r"known only at run time|needs (a number's value|the values of an array)": (
        "Use the number only in arithmetic, comparisons and subscripts of arrays, or do this after the loop."
    ),
    r"too many operations|plain Python for long|rounds are so long": (
        "Loop over a range or an array, and keep shapes the same in every round, so that it is traced once."
    ),
    r"list of lists": "Keep the numbers in a two-dimensional array.",
    r"longer each time": "Append to a list, and make the array after the loop.",
    r"share memory|shares memory|same object": "Copy the array before it is written.",
    r"may be unbound|bound only if": "Give the variable a value before the loop or the branch.",
    r"keeps changing": "Pass what changes as a number or in an array, and not as a string, a shape or a key.",
    r"depend(s|ing) on the data": (
        "Keep each variable's type and shape the same on every way through, for instance with np.where."
    ),
    r"`try`|`with`": "Move the array work out of the block, or into a helper that the block calls.",
    r"np\.errstate": "Only NumPy detects floating-point errors. Ask for them only while debugging.",
    r"it raises|met an error": "This is the plain function's own behaviour. If it is rare, it costs little.",
    r"cannot be guarded|descriptor|of its own": "Read what is needed from the object into variables first.",
}
_OTHERWISE = "If this line takes much of the time, move it out of the loop or write it with NumPy's arrays."


def remedy_for(reason: str) -> str:
    return next((remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, reason)), _OTHERWISE)
