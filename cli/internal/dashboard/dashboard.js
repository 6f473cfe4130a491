// The server draws everything. This only fetches it again.
const filter = document.getElementById("filter");
let latest = 0;

async function refresh() {
  const mine = ++latest;
  const page = await fetch("?filter=" + encodeURIComponent(filter.value), { signal: AbortSignal.timeout(10000) })
    .then((answer) => (answer.ok ? answer.text() : ""))
    .catch(() => "");
  if (mine !== latest) return;
  document.body.className = page ? "" : "stale";
  document.getElementById("offline").hidden = Boolean(page);
  const fresh = new DOMParser().parseFromString(page, "text/html");
  for (const part of fresh.querySelectorAll("[data-live]")) document.getElementById(part.id).replaceWith(part);
  document.title = fresh.title || document.title;
  setTimeout(() => mine === latest && refresh(), 2000);
}

filter.addEventListener("input", refresh);
setTimeout(refresh, 2000);
