"""An AG-UI endpoint for each agent."""

from fourfold.service.agui.routes import router

__all__ = ["router"]
