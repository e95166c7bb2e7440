// Runs on the page that a server shows to somebody who is not signed in. Either way of signing in leads on to
// the place in the address, so that a link to a call opens that call.

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {{ has_provider: boolean, problem: string | null }} */
const facts = JSON.parse(element("facts").textContent ?? "");

/** @param {string | null} why */
function showProblem(why) {
  element("problem").hidden = why === null;
  element("problem").textContent = `You are not signed in: ${why}.`;
}

function linkToProvider() {
  element("provider").setAttribute("href", `/auth/start?${new URLSearchParams({ to: location.hash.slice(1) })}`);
}

/** @param {SubmitEvent} event */
async function signInWithToken(event) {
  event.preventDefault();
  const token = /** @type {HTMLInputElement} */ (element("token")).value.trim();
  if (!/^\w+$/.test(token)) return showProblem("that is no token; one starts with harness_");
  try {
    const response = await fetch("/auth/token", { method: "POST", headers: { Authorization: `Bearer ${token}` } });
    if (!response.ok) return showProblem(await response.text());
  } catch {
    return showProblem("the server does not answer");
  }
  history.replaceState(null, "", `/${location.hash}`);
  location.reload();
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
showProblem(facts.problem);
element("provider").hidden = !facts.has_provider;
linkToProvider();
addEventListener("hashchange", linkToProvider);
document.querySelector("form")?.addEventListener("submit", signInWithToken);
