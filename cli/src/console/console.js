// Puts times into the browser's zone, and keeps the overview current. Every page works without this.

const REFRESH_MILLIS = 2000;

function minutesEast(date) {
  return -date.getTimezoneOffset();
}

function zoneName(date) {
  const minutes = minutesEast(date);
  const digits = new Date(Math.abs(minutes) * 60000).toISOString().slice(11, 16);
  return `UTC${minutes < 0 ? "-" : "+"}${digits}`;
}

function showLocalTimes() {
  for (const element of document.querySelectorAll("time[data-millis]")) {
    const date = new Date(Number(element.dataset.millis));
    const local = new Date(date.getTime() + minutesEast(date) * 60000).toISOString();
    element.textContent = `${local.slice(0, 10)} ${local.slice(11, 23)} ${zoneName(date)}`;
  }
  for (const element of document.querySelectorAll(".zone")) {
    element.textContent = `${Intl.DateTimeFormat().resolvedOptions().timeZone} (${zoneName(new Date())})`;
  }
}

// The offset is that of the time which was typed, since daylight saving may lie in between.
document.addEventListener("submit", ({ target: form }) => {
  const { time, zone } = form.elements;
  if (zone && time.value) zone.value = minutesEast(new Date(time.value));
});

// Only what differs is replaced, so that the focus, a selection and scroll positions stay.
function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  const hasSameShape = shown.cloneNode().isEqualNode(fresh.cloneNode());
  if (!hasSameShape) return shown.replaceWith(fresh);
  const [shownChildren, freshChildren] = [[...shown.childNodes], [...fresh.childNodes]];
  freshChildren.forEach((child, index) => {
    if (index < shownChildren.length) update(shownChildren[index], child);
    else shown.append(child);
  });
  shownChildren.slice(freshChildren.length).forEach((child) => child.remove());
}

async function refresh() {
  if (!document.hidden) {
    try {
      const text = await (await fetch(location.origin + location.pathname)).text();
      const fresh = new DOMParser().parseFromString(text, "text/html").getElementById("live");
      if (fresh) update(document.getElementById("live"), fresh);
      document.body.classList.toggle("stale", !fresh);
    } catch {
      document.body.classList.add("stale");
    }
  }
  setTimeout(refresh, REFRESH_MILLIS);
}

showLocalTimes();
if (document.getElementById("live")) setTimeout(refresh, REFRESH_MILLIS);
