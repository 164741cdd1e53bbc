// Builds elements. A string is always a text node, so no record or name can become markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | (() => unknown)>} Attributes */

const SVG = ["svg", "polyline", "rect"];

/**
 * @template {keyof HTMLElementTagNameMap | "svg" | "polyline" | "rect"} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes A function is a handler, such as `onclick`.
 * @param {...(Child | Child[])} children
 * @returns {Tag extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[Tag] : SVGElement}
 */
export function h(tag, attributes = {}, ...children) {
  const node = SVG.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      Object.assign(node, { [name]: value });
    } else if (value !== undefined && value !== false) {
      node.setAttribute(name, value === true ? "" : String(value));
    }
  }
  node.append(...present(children));
  return /** @type {any} */ (node);
}

/** @param {(Child | Child[])[]} children */
function present(children) {
  return children.flat().filter((child) => typeof child === "string" || child instanceof Node);
}

/**
 * Gives `parent` these children, and changes only what differs, so that focus and selected text
 * outlast a refresh.
 *
 * @param {Element} parent
 * @param {...(Child | Child[])} children
 */
export function show(parent, ...children) {
  const fresh = present(children).map((it) => (it instanceof Node ? it : new Text(it)));
  const old = [...parent.childNodes];
  old.slice(fresh.length).forEach((node) => node.remove());
  fresh.forEach((node, index) => {
    const before = old[index];
    if (!before) {
      parent.append(node);
    } else if (before.nodeName !== node.nodeName) {
      before.replaceWith(node);
    } else if (before instanceof Element && node instanceof Element) {
      copyAttributes(node, before);
      show(before, [...node.childNodes]);
    } else if (before.nodeValue !== node.nodeValue) {
      before.nodeValue = node.nodeValue;
    }
  });
}

/**
 * @param {Element} from
 * @param {Element} to
 */
function copyAttributes(from, to) {
  for (const name of new Set([...to.getAttributeNames(), ...from.getAttributeNames()])) {
    const value = from.getAttribute(name);
    if (value === null) {
      to.removeAttribute(name);
    } else if (value !== to.getAttribute(name)) {
      to.setAttribute(name, value);
    }
  }
  if (from instanceof HTMLElement && to instanceof HTMLElement) {
    to.onclick = from.onclick;
  }
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}
