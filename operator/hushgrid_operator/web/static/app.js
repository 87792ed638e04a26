// Logs in, then shows the view that the address names. The server writes each view's HTML.
"use strict";

const REFRESH_MS = 5000;
const TOKEN = "hushgrid-token";
const [main, nav, login, logout, problem] = ["main", "nav", "#login", "#logout", "#problem"].map(
  (selector) => document.querySelector(selector),
);
let turn = 0; // Only the latest request may change the page.
let timer;
let shownHtml = "";

function complain(text) {
  problem.textContent = text;
  problem.hidden = !text;
}

function put(html) {
  const next = document.createElement("template");
  next.innerHTML = shownHtml = html;
  main.querySelectorAll(".plot").forEach((plot) => Plotly.purge(plot));
  main.replaceChildren(next.content);
}

// Like `put`, but it keeps plots with their zoom, and how far each table is scrolled.
function update(html) {
  const plots = [...main.querySelectorAll(".plot")];
  const scrolls = [...main.querySelectorAll(".scroll")].map((table) => table.scrollLeft);
  plots.forEach((plot) => plot.remove());
  put(html);
  for (const fresh of main.querySelectorAll(".plot")) {
    const old = plots.shift();
    if (!old) break;
    old.dataset.figure = fresh.dataset.figure;
    fresh.replaceWith(old);
  }
  plots.forEach((plot) => Plotly.purge(plot));
  main.querySelectorAll(".scroll").forEach((table, i) => (table.scrollLeft = scrolls[i] ?? 0));
}

function setToken(token) {
  if (token) sessionStorage.setItem(TOKEN, token);
  else sessionStorage.removeItem(TOKEN);
  nav.hidden = logout.hidden = !token;
  login.hidden = Boolean(token);
  if (token) return get("views/login").catch(() => {});
  turn++;
  put("");
}

async function get(path) {
  const headers = { Authorization: `Bearer ${encodeURIComponent(sessionStorage.getItem(TOKEN))}` };
  const response = await fetch(path, { headers }).catch(() => {
    throw new Error("The operator does not answer, so what is shown may be out of date.");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    setToken(null);
    complain("That token is not this operator's.");
  }
  const { detail } = await response.json().catch(() => ({ detail: response.statusText }));
  const causes = Array.isArray(detail) ? detail.map((d) => `${d.loc.at(-1)}: ${d.msg}`) : [detail];
  throw Object.assign(new Error(causes.join("; ")), { lasting: response.status < 500 });
}

const inUse = () =>
  document.hidden || main.querySelector("input:focus, :focus-visible") || `${getSelection()}`;

async function show(refreshing) {
  clearTimeout(timer);
  if (!sessionStorage.getItem(TOKEN)) return;
  const own = ++turn;
  const [, name, query] = /^#([a-z]+)(\?.*)?$/.exec(location.hash) ?? [, "load"];
  let again = true;
  try {
    if (!(refreshing && inUse())) {
      const html = await (await get(`views/${name}${query ?? ""}`)).text();
      if (own !== turn) return;
      complain("");
      if (!refreshing || html !== shownHtml) {
        (refreshing ? update : put)(html);
        await drawPlots();
      }
      again = Boolean(main.querySelector("[data-live]"));
    }
  } catch (error) {
    if (own !== turn) return;
    if (!refreshing) put("");
    complain(error.message);
    again = !error.lasting;
  }
  if (own !== turn) return;
  document.title = `${main.querySelector("h1")?.textContent ?? "Dashboard"} · hushgrid`;
  for (const link of nav.children) link.ariaCurrent = link.hash.startsWith(`#${name}`) || null;
  if (!refreshing && main.dataset.view?.split("?")[0] !== name) scrollTo(0, 0);
  main.dataset.view = name + (query ?? "");
  if (again) timer = setTimeout(show, REFRESH_MS, true);
}

function route() {
  const given = /^#token=(.*)/.exec(location.hash);
  if (given) history.replaceState(null, "", "#load");
  if (given || nav.hidden) setToken(given ? given[1] : sessionStorage.getItem(TOKEN));
  show(false);
}

addEventListener("hashchange", route);
logout.addEventListener("click", () => setToken(null));
login.addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(event.target.token.value.trim().replace(/.*#token=/, ""));
  event.target.reset();
  show(false);
});
main.addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = `${event.target.dataset.path}?${new URLSearchParams(new FormData(event.target))}`;
});

// A plain link cannot send the token, so a download goes through fetch.
main.addEventListener("click", async (event) => {
  const link = event.target.closest("a[download]");
  if (!link) return;
  event.preventDefault();
  link.ariaBusy = true;
  try {
    const href = URL.createObjectURL(await (await get(link.href)).blob());
    Object.assign(document.createElement("a"), { href, download: link.download }).click();
    setTimeout(URL.revokeObjectURL, 60_000, href);
  } catch (error) {
    complain(`The download failed: ${error.message}`);
  }
  link.ariaBusy = null;
});

route();
