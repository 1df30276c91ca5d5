// What a person has chosen for each request. It is kept by the request's id, never by its place.

const TICK_LIFE_MS = 31 * 86_400_000;

const key = (kind, id) => `${kind} ${id} ${document.body.dataset.person}`;
/** An id starts with its time. */
const madeAt = (id) => parseInt(id.slice(0, 12), 16);

/** `yes`, `no`, or `suggested` for a tick that the page has made. They hold in every tab. */
export const ticks = {
  get: (id) => localStorage.getItem(key("tick", id)),
  set: (id, choice) => localStorage.setItem(key("tick", id), choice),
};

/** What was typed may be private, so it lasts only as long as its tab. */
export const typed = {
  get: (kind, id) => sessionStorage.getItem(key(kind, id)),
  set: (kind, id, text) => sessionStorage.setItem(key(kind, id), text),
  forgetAll: () => sessionStorage.clear(),
};

for (const name of Object.keys(localStorage)) {
  const [kind, id] = name.split(" ");
  if (kind === "tick" && Date.now() - madeAt(id) > TICK_LIFE_MS) localStorage.removeItem(name);
}
