"""Fill `inbox/` with a week of sales from three shops. One file is not CSV, and one is not UTF-8."""

import gzip
import random
from datetime import date, timedelta
from pathlib import Path

PRICES = {"baguette": "1.20", "café": "2.10", "éclair": "3.45"}


def main() -> None:
    chance = random.Random(0)
    for day in (date(2024, 3, 4) + timedelta(days=n) for n in range(7)):
        (folder := Path("inbox", str(day))).mkdir(parents=True, exist_ok=True)
        for shop in ("lille", "lyon", "nantes"):
            sales = chance.choices(list(PRICES.items()), k=200)
            text = "product,units,price\n" + "".join(f"{name},{chance.randint(1, 4)},{at}\n" for name, at in sales)
            data = text.encode("latin-1" if (day.day, shop) == (8, "nantes") else "utf-8")
            if (day.day, shop) == (5, "lyon"):
                data = gzip.compress(data, mtime=0)[:100]  # an upload that was cut short
            (folder / f"{shop}.csv").write_bytes(data)


if __name__ == "__main__":
    main()
