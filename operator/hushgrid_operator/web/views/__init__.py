"""The dashboard's views. Each answers with a fragment of HTML, which app.js puts in the shell."""

from hushgrid_operator.web.views import billing, delivery, homes, load, reference

ROUTERS = [module.router for module in (load, delivery, billing, homes, reference)]
