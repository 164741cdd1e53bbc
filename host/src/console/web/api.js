// The console's JSON API.

const TOKEN = "penstock-token";

/** Moves the token out of the link, so that it stays out of the history and of screenshots. */
export function takeToken() {
  const token = /^#token=(\w+)$/.exec(location.hash)?.[1];
  if (token) {
    localStorage.setItem(TOKEN, token);
    history.replaceState(null, "", "#/");
  }
}

export class Unauthorized extends Error {}

/**
 * @param {string} operation
 * @param {object} [request]
 * @returns {Promise<any>}
 */
export async function call(operation, request = {}) {
  const response = await fetch(`api/${operation}`, {
    method: "POST",
    headers: { Authorization: `Bearer ${localStorage.getItem(TOKEN)}` },
    body: JSON.stringify(request),
  }).catch(() => {
    throw new Error("The console does not answer. Is `penstock console` still running?");
  });
  const answer = await response.json();
  if (!response.ok) {
    throw new (response.status === 401 ? Unauthorized : Error)(answer.message);
  }
  return answer;
}
