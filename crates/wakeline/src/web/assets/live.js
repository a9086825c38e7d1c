// Keeps the page current by patching it in place, so that focus, selection and folding survive.
"use strict";

const INTERVAL = 2000;
const PATIENCE = 8000;

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType === Node.TEXT_NODE) return void (old.data = fresh.data);

  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  freshes.forEach((node, index) => (olds[index] ? patch(olds[index], node) : old.append(node)));
  olds.slice(freshes.length).forEach((node) => node.remove());
}

// A page that has lost its server must not go on saying that all is well.
function showSilence() {
  const sentence = "Wakeline is not answering, so this page is out of date.";
  document.title = sentence;
  patch(document.querySelector("h1").firstChild, new Text(sentence));
  document.querySelector("#verdict").className = "critical";
  document.querySelector("main").className = "stale";
}

async function refresh() {
  try {
    const response = await fetch(location.origin + location.pathname, { signal: AbortSignal.timeout(PATIENCE) });
    if (!response.ok) throw new Error(response.statusText);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    document.title = fresh.title;
    patch(document.querySelector("main"), fresh.querySelector("main"));
  } catch {
    showSilence();
  }
  setTimeout(refresh, INTERVAL);
}

setTimeout(refresh, INTERVAL);
