// Keeps the overview current while it is visible. Every page works without this.
async function refresh() {
  const live = document.getElementById("live");
  if (!live) return;
  if (!document.hidden) {
    try {
      const text = await (await fetch(location.origin + location.pathname)).text();
      live.replaceWith(new DOMParser().parseFromString(text, "text/html").getElementById("live") ?? live);
    } catch {
      live.classList.add("stale");
    }
  }
  setTimeout(refresh, 2000);
}
setTimeout(refresh, 2000);
