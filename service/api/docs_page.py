"""The page at /docs."""

from fastapi import Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse

STATIC = "/docs/static"

# The document has only the functions of the key that fetches it, so it is fetched again whenever that changes.
_FOLLOW_THE_KEY = b"""<script>
let shownFor;
ui.getStore().subscribe(async () => {
  const key = ui.authSelectors.authorized().getIn(["apiKey", "value"]);
  if (key === shownFor) return;
  shownFor = key;
  const reply = await fetch(ui.specSelectors.url(), { headers: key ? { Authorization: `Bearer ${key}` } : {} });
  const text = await reply.text();
  if (reply.ok && key === shownFor) ui.specActions.updateSpec(text);
});
</script>
"""


async def docs_page(request: Request) -> HTMLResponse:
    root = request.scope.get("root_path", "")
    page = get_swagger_ui_html(
        openapi_url=f"{root}/openapi.json",
        title="opserve",
        swagger_js_url=f"{root}{STATIC}/swagger-ui-bundle.js",
        swagger_css_url=f"{root}{STATIC}/swagger-ui.css",
        swagger_favicon_url=f"{root}{STATIC}/favicon.png",
    )
    return HTMLResponse(bytes(page.body).replace(b"</body>", _FOLLOW_THE_KEY + b"</body>"))
