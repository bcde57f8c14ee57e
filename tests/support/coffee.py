"""The coffee-ordering tool of the recordings in ../shared/speech/commands."""

from pathlib import Path

NEEDLE = Path(__file__).parents[1] / "fixtures" / "coffee.cact"

AMOUNTS = ["", "a bit of ", "a little bit of ", "a lot of ", "lots of ", "some "]
MILKS = ["almond milk", "cream", "milk", "skim milk", "soy milk", "whole milk"]
SUGARS = ["brown sugar", "sugar", "sweetener"]
COFFEES = ["coffee", "drip coffee", "house coffee", "iced coffee", "iced mocha", "mocha"]
OUNCES = {"eight": "8", "twelve": "12", "sixteen": "16", "twenty": "20"}

SLOTS = {
    "coffeeDrink": sorted([*COFFEES, "americano", "cappuccino", "espresso", "latte"]),
    "milkAmount": sorted(amount + milk for amount in AMOUNTS for milk in MILKS),
    "numberOfShots": ["double shot", "single shot", "triple shot"],
    "roast": ["dark roast", "light roast", "medium roast"],
    "size": sorted([*(f"{number} ounce" for number in OUNCES), "large", "medium", "small"]),
    "sugarAmount": sorted(amount + sugar for amount in AMOUNTS for sugar in SUGARS),
}
TOOL = {
    "name": "orderDrink",
    "description": "Order a coffee.",
    "parameters": {
        "type": "object",
        "properties": {slot: {"type": "string", "enum": values} for slot, values in SLOTS.items()},
        "required": ["coffeeDrink"],
    },
}
