// Keeps a page up to date by fetching it again. Only the sections that changed are replaced, so nothing else loses its
// scroll position, focus or selection.
const PAUSE = 5000;
const drawn = new WeakMap();
const sections = (root) => [...root.querySelectorAll(":scope > section")];

// One that is in use is left alone for a few turns, and no longer, or a forgotten selection would freeze it.
function isInUse(section) {
  section.turnsHeld = (section.turnsHeld ?? 0) + 1;
  if (section.turnsHeld > 3) return false;
  const selection = getSelection();
  const choosing = document.activeElement.matches("select") && section.contains(document.activeElement);
  return choosing || (!selection.isCollapsed && selection.containsNode(section, true));
}

function update(place, fresh) {
  const old = new Map(sections(place).map((each) => [each.id, each]));
  const wanted = sections(fresh).map((each) => {
    const kept = old.get(each.id);
    if (kept && (drawn.get(kept) === each.outerHTML || isInUse(kept))) return kept;
    drawn.set(each, each.outerHTML);
    return each;
  });
  for (const each of old.values()) if (!wanted.includes(each)) each.remove();
  wanted.forEach((each, n) => {
    if (place.children[n] !== each) place.insertBefore(each, place.children[n] ?? null);
    if (each.dataset.from && !old.has(each.id)) follow(each, each.dataset.from, 0);
  });
}

async function follow(place, url, pause) {
  await new Promise((resume) => setTimeout(resume, pause));
  if (!place.isConnected) return;
  const start = performance.now();
  if (!document.hidden || !pause) {
    try {
      const text = await (await fetch(url)).text();
      update(place, new DOMParser().parseFromString(text, "text/html").querySelector("main"));
      document.getElementById("away").hidden = true;
    } catch {
      document.getElementById("away").hidden = false;
    }
  }
  // A page that is slow to make is asked for less often.
  follow(place, url, Math.max(PAUSE, 4 * (performance.now() - start)));
}

const main = document.querySelector("main");
for (const each of sections(main)) {
  drawn.set(each, each.outerHTML);
  if (each.dataset.from) follow(each, each.dataset.from, 0);
}
follow(main, location.href, PAUSE);

document.addEventListener("change", (event) => event.target.form?.requestSubmit());
document.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
});
