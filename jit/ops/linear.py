"""Integer ops as index arithmetic, where it has them."""

from tilefoundry._jit.layouts.index import Expr, Guard


def linear_form(op: str, a: Expr, b: Expr | None = None, *_: Expr) -> Expr | None:
    """Ignores that an integer can wrap around."""
    if b is None:
        return {"cast": a, "positive": a, "negative": a * -1}.get(op)
    number = None if b.terms else b.const
    match op:
        case "add" | "subtract":
            return a + b if op == "add" else a - b
        case "multiply" if number is not None or not a.terms:
            return b * a.const if number is None else a * number
        case "floor_divide" | "remainder" if number is not None and number > 0:
            return a // number if op == "floor_divide" else a % number
        case "left_shift" | "right_shift" if number is not None and 0 <= number < 63:
            return a * (1 << number) if op == "left_shift" else a // (1 << number)
        case "bitwise_and" if number is not None and number >= 0 and number & (number + 1) == 0:
            return a % (number + 1)
    return None


def comparison(op: str, a: Expr, *others: Expr) -> Guard:
    """Where it is true. Empty for any other op."""
    excess = a - others[0] if others else a
    guards = {
        "greater_equal": (excess,),
        "greater": (excess - 1,),
        "less_equal": (excess * -1,),
        "less": (-1 - excess,),
        "equal": (excess, excess * -1),
    }
    return guards.get(op, ())
