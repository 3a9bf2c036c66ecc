"""Prints Markdown tables."""


def line(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(title: str, *header: str) -> None:
    print(f"\n## {title}\n")
    line(*header)
    line(*["---"] * len(header))
