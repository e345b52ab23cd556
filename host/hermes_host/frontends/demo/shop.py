"""The demo's MCP server: generated customers and orders, the same on every run."""

import random
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations

PAGE_SIZE = 200
_REGIONS = ["north", "south", "east", "west"]
_PRICES = {"kettle": 34.0, "lamp": 58.5, "rug": 129.0, "mug": 9.5, "chair": 210.0, "clock": 42.0}


def build_server() -> MCPServer:
    chance = random.Random(7)
    customers = [{"id": n, "region": chance.choice(_REGIONS)} for n in range(1, 601)]
    orders = [_order(n, chance, len(customers)) for n in range(1, 4001)]
    server = MCPServer("shop", log_level="WARNING")
    read_only = ToolAnnotations(read_only_hint=True)

    @server.tool(annotations=read_only)
    def list_orders(page: int = 1) -> dict[str, Any]:
        """One page of orders, and the number of pages."""
        return _page(orders, page)

    @server.tool(annotations=read_only)
    def list_customers(page: int = 1) -> dict[str, Any]:
        """One page of customers, and the number of pages."""
        return _page(customers, page)

    @server.tool(annotations=read_only)
    def get_order(id: int) -> dict[str, Any]:
        """One order."""
        if not 1 <= id <= len(orders):
            raise ToolError(f"There is no order {id}.")
        return orders[id - 1]

    @server.tool()
    def refund_order(id: int) -> dict[str, Any]:
        """Refund an order."""
        order = get_order(id)
        order["status"] = "refunded"
        return order

    return server


def _order(number: int, chance: random.Random, customers: int) -> dict[str, Any]:
    product = chance.choice(list(_PRICES))
    return {
        "id": number,
        "customer": chance.randint(1, customers),
        "product": product,
        "total": _PRICES[product] * chance.randint(1, 4),
        "status": chance.choices(["delivered", "late", "refunded"], [90, 7, 3])[0],
    }


def _page(rows: list[dict[str, Any]], page: int) -> dict[str, Any]:
    start = (max(page, 1) - 1) * PAGE_SIZE
    return {"rows": rows[start : start + PAGE_SIZE], "pages": -(-len(rows) // PAGE_SIZE)}


if __name__ == "__main__":
    build_server().run()
